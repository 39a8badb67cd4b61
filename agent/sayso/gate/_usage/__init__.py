"""Applies limits and the checks on repeats and volume to stored calls."""
