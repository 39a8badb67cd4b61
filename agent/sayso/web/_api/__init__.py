"""The JSON API. Every state change, including one made from a page, goes through it."""
