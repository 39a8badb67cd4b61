"""The exact queries of `Infinigram`: counts, search, attribution and edit distance."""
