"""Polars' expressions: as SQL where a test shows the two equal, and else in Polars itself, inside tasks."""
