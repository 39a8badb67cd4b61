"""Suffix-array shards: construction and exact byte queries."""
