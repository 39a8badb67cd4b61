"""Calls the chat model, and makes its reply safe to act on."""
