"""Adapters for other frameworks and protocols. Each uses only the public API of the gate."""
