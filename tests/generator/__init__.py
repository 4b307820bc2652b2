"""A seeded generator of queries over small, awkward tables. `python -m generator --help` runs it at any length."""
