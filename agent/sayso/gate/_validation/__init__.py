"""Validates a call's arguments, once, against its tool's types or JSON Schema."""
