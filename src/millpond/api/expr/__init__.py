"""Column expressions in Polars' style, and their translation to DuckDB's SQL."""
