"""Forks: copies of a thread up to a step, with a change, that run on recorded results."""
