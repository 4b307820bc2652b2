"""Decides what runs where. Pure: messages in, instructions out, no clock and no I/O."""
