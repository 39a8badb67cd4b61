"""Smoothing methods and the context cache."""
