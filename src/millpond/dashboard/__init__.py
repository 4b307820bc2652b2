"""What the scheduler's events say about a session, as a live page, a saved report, text and metrics."""
