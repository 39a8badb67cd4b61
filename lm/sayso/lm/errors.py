"""The exception type of `sayso.lm`."""


class InfinigramError(ValueError):
    """A corpus, index or query is invalid. The message gives the cause."""
