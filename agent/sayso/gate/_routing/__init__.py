"""Gives each proposed call a verdict, and stores it with its conversation."""
