"""Shortcuts that put small numbers in the place of keys and values."""
