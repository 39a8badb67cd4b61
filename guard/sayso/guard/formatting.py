"""Formats counts and rates for messages."""

import math


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun.

    Args:
        count: The number of items.
        noun: A singular noun whose plural ends in "s".

    Returns:
        Text such as "1 call" or "1,200 calls".
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage with at most four significant digits.

    Args:
        fraction: The value, where 1 is 100%.

    Returns:
        Text such as "3.125%".
    """
    return f"{100 * fraction:.4g}%"


def round_up_count(count: int) -> int:
    """Round a non-negative `count` up to two significant digits, such as 121 to 130."""
    step = int(10 ** max(0, len(str(count)) - 2))
    return math.ceil(count / step) * step
