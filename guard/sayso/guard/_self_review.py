"""Counts approvals so that one user who is not a reviewer has no effect on other users."""

from collections.abc import Mapping


def count_independent_approvals(counts: Mapping[str, int], user: str = "") -> int:
    """Count the approvals that remain without the self-reviewed ones of any one other user.

    Args:
        counts: The number of self-reviewed approvals by each user, and of all others under "".
        user: The user of the thread in question, whose own approvals always count.
    """
    other_counts = (count for name, count in counts.items() if name not in ("", user))
    return sum(counts.values()) - max(other_counts, default=0)
