"""What users hold: sessions and their results."""
