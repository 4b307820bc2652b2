"""The child process that runs one task at a time, and may be killed at any moment."""
