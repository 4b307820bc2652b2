"""Shortcuts that drop rows early, by a bound or a filter."""
