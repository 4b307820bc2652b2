"""Rewrites that do less work than the plan as written, where that would not fit in memory. One in each file."""
