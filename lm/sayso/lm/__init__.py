"""A byte-level infinigram language model."""
