"""Polars' lazy plans, run by Millpond. Nothing outside this package knows their format."""
