"""Exports of threads: bundles, HTML reports and CSV tables."""
