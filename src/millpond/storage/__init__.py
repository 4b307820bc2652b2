"""Files: scratch folders, shards, inputs that DuckDB cannot read alone, and publishing output."""
