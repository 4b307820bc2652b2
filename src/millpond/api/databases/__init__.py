"""Other databases, through ADBC or DB-API connections in the user's process."""
