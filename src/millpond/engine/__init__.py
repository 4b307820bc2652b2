"""Runs statements: keeps the session's state, drives a plan stage by stage, and delivers the result."""
