"""Executes a call at most once: claims it, runs its tool, and then stores the result."""
