"""A rule for each kind of node in a plan."""
