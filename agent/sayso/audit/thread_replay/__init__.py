"""Replay of recorded threads through a gate on a scratch store."""
