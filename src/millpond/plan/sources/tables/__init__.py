"""Delta and Iceberg tables as sources."""
