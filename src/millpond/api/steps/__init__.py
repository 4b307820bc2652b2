"""The SQL of each verb: one query that reads the frames before it."""
