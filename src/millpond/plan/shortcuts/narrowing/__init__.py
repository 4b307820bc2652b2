"""Shortcuts that carry narrow rows, and fetch or look up the rest last."""
