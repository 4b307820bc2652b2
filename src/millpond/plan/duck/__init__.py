"""All knowledge of DuckDB's plan and syntax-tree formats."""
