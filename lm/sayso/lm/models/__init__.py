"""The infinigram, and the language models built on it."""
