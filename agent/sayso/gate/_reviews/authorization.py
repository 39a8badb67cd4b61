"""Checks which users may decide a review."""

from collections.abc import Sequence

from sayso.gate._usernames import is_same_user
from sayso.gate.errors import NotPermitted
from sayso.gate.review import Review


def has_authority(review: Review, by: str, reviewers: Sequence[str]) -> bool:
    """Return whether the user `by` may decide `review`, ignoring any claim on it.

    Any user may decide in a fork without live tools, which is a fork that has no owner.
    """
    if review.owner is None and (review.forked or review.route == "ask"):
        # A review without an owner has no username to compare `by` with.
        return True
    if is_same_user(by, review.owner):
        return review.route == "ask"
    return not reviewers or any(is_same_user(by, name) for name in reviewers)


def check_authority(review: Review, by: str, reviewers: Sequence[str], now: float) -> None:
    """Raise `NotPermitted` unless `by` may decide `review` at time `now`."""
    if review.forked and review.owner is None:
        return
    if not has_authority(review, by, reviewers):
        raise NotPermitted(
            f"review {review.id} was escalated from {by}'s own conversation, "
            "so a reviewer decides it"
            if is_same_user(by, review.owner)
            else f"{by} is not among the policy's reviewers"
        )
    claimant = review.get_claimant(now)
    if claimant is not None and not is_same_user(by, claimant):
        raise NotPermitted(f"review {review.id} is claimed by {claimant}")
