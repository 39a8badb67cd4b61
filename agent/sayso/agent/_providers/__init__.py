"""Adapts stored conversations and tools to what model providers accept."""
