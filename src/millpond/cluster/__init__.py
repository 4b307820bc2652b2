"""How workers are started and reached."""
