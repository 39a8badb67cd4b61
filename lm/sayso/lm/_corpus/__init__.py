"""Documents over an index: normalisation, variants and persistence."""
