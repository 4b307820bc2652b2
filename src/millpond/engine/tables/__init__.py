"""Delta and Iceberg tables in a session: naming and opening them, and writing to them."""
