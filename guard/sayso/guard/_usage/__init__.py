"""Restrictions that depend on other calls: limits, repeats and volume. No database, no clock."""
