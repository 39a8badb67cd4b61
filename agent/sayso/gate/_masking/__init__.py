"""Masks secrets in output: records, reviews, events and errors."""
