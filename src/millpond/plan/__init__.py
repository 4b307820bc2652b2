"""Operators, their estimates, and the rules that split them. Runs nothing itself."""
