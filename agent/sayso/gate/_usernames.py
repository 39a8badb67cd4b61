"""Compares usernames, ignoring case and surrounding whitespace."""

from collections.abc import Iterable


def normalize_username(name: str | None) -> str | None:
    return None if name is None else name.strip().casefold()


def is_same_user(first: str | None, second: str | None) -> bool:
    """Return whether `first` and `second` normalize to one name. None matches no name."""
    return first is not None and normalize_username(first) == normalize_username(second)


def get_self_reviewer(by: str, user: str | None, reviewers: Iterable[str]) -> str:
    """Return `by`, normalized, if it is the thread's `user` and no reviewer. Else it is empty."""
    is_self_review = is_same_user(by, user) and not any(
        is_same_user(by, name) for name in reviewers
    )
    return (normalize_username(by) or "") if is_self_review else ""
