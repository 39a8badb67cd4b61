"""Finds the earlier call that a call repeats, and decides whether such a repeat is routine."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from sayso.guard._self_review import count_independent_approvals
from sayso.guard._usage.ledger import Entry, Ledger
from sayso.guard.formatting import format_count

RECENT_SECONDS = 86_400.0
LABEL_WINDOW_SIZE = 200
"""Only this many of the latest labels of a family are read."""

_APPROVALS_FOR_ROUTINE_CALL = 5
_DISTINCT_CALLS_FOR_ROUTINE_FAMILY = 8
_MAX_REFUSAL_SHARE = 0.1
_DIFFERENCES = ("", ", apart from a note or a request id", ", apart from an id or a note")


class Repeat(NamedTuple):
    """A match with the `earlier` call, on the fingerprint with the index `level`."""

    earlier: Entry
    level: int
    is_in_thread: bool

    def describe(self, now: float) -> str:
        minutes = int(max(0, now - self.earlier.at) // 60)
        age = format_count(minutes // 60, "hour") if minutes >= 60 else f"{minutes} min"
        origin = "this thread" if self.is_in_thread else f"another thread, {age} ago"
        return (
            f"This repeats call {self.earlier.call} ({origin}){_DIFFERENCES[self.level]}. "
            "That call took effect or still may."
        )


class RepeatLabel(NamedTuple):
    """A label of a repeat. `self_reviewer` is its author if it is self-reviewed, and else ""."""

    call: str
    fingerprint: str
    allowed: bool
    self_reviewer: str


type RepeatLabelLoader = Callable[[str], Sequence[RepeatLabel]]
"""Returns the latest `LABEL_WINDOW_SIZE` labels of a family, newest first."""


def iter_repeats(
    ledger: Ledger, fingerprints: Sequence[str], thread: str, now: float
) -> Iterator[Repeat]:
    """Yield the closest match in `thread`, and in a recent other thread if that is closer."""
    has_other_thread_match = False
    for level, key in enumerate(fingerprints):
        if key in fingerprints[:level] or not (latest := ledger.find_latest_entry(key, None)):
            continue
        if earlier := latest if latest.thread == thread else ledger.find_latest_entry(key, thread):
            yield Repeat(earlier, level, is_in_thread=True)
            return
        if not has_other_thread_match and latest.at > now - RECENT_SECONDS:
            has_other_thread_match = True
            yield Repeat(latest, level, is_in_thread=False)


def is_routine(labels: Sequence[RepeatLabel], fingerprint: str, user: str) -> bool:
    """Decide from the `labels` of its family whether a repeat needs no review in `user`'s thread.

    It needs none if the latest repeats of this call, or of many different calls, were approved.
    """
    own_labels = [label for label in labels if label.fingerprint == fingerprint]
    own_approvals = {label.call: label.self_reviewer for label in _list_streak(own_labels)}
    if (
        count_independent_approvals(Counter(own_approvals.values()), user)
        >= _APPROVALS_FOR_ROUTINE_CALL
    ):
        return True
    if not all(label.allowed for label in own_labels):
        return False
    authors = dict[str, str]()
    for label in _list_streak(labels):
        is_sole_author = authors.get(label.fingerprint, label.self_reviewer) == label.self_reviewer
        authors[label.fingerprint] = label.self_reviewer if is_sole_author else ""
    return (
        count_independent_approvals(Counter(authors.values()), user)
        >= _DISTINCT_CALLS_FOR_ROUTINE_FAMILY
    )


def _list_streak(labels: Sequence[RepeatLabel]) -> list[RepeatLabel]:
    """Return the approvals since the latest refusal, or none if refusals are common."""
    if sum(not label.allowed for label in labels) > _MAX_REFUSAL_SHARE * len(labels):
        return []
    return list(takewhile(lambda label: label.allowed, labels))
