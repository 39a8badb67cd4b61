"""Prevents calls that resemble a recently rejected call from acting, without a refit."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rapidfuzz import fuzz, process

from sayso.guard._permission import Permission
from sayso.guard._self_review import count_independent_approvals
from sayso.guard.conversation import Call
from sayso.guard.policy.costs import Route

WINDOW_SIZE = 2000
"""The filter uses the labels of the current and of the previous window of this size."""

_APPROVALS_TO_CLEAR_CALL = 3
_APPROVALS_TO_CLEAR_VALUE = 2
_MIN_VALUE_LENGTH = 4
_MAX_TEXT_LENGTH = 500
_MIN_SIMILARITY = 90

type _ArgumentValue = tuple[str, str, str]
"""(tool, argument path, normalized value)"""


class LabelledCall(NamedTuple):
    """`base_route` is the call's route before a spot check or shadow mode.

    `self_reviewer` is the label's author if it is self-reviewed, and otherwise empty.
    """

    call: Call
    allowed: bool
    base_route: Route
    self_reviewer: str = ""


class RejectionFilter:
    """Denies a call that has nearly the arguments of a rejected call, or one of its rare values.

    Later approvals clear each entry, so one wrong rejection causes only a few reviews. One
    user's self-reviewed approvals clear it only for that user's threads. Thread-safe.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._label_count = self._removal_count = 0
        self._clear()

    def sync_label_window(
        self,
        label_count: int,
        load_labels: Callable[[int, int], Iterable[LabelledCall]],
        removal_count: int = 0,
    ) -> None:
        """Add the labels up to number `label_count`, or rebuild if `removal_count` has changed.

        `load_labels(first, last)` returns an inclusive range of labels, which are numbered from 1.
        The result depends only on the labels, not on when or how often this method is called.
        """
        with self._lock:
            window = label_count // WINDOW_SIZE
            if removal_count != self._removal_count or window != self._label_count // WINDOW_SIZE:
                self._clear()
                self._label_count, self._removal_count = 0, removal_count
            if label_count > self._label_count:
                first = max(self._label_count, (window - 1) * WINDOW_SIZE) + 1
                for call, allowed, base_route, self_reviewer in load_labels(first, label_count):
                    if allowed:
                        self._apply_approval(call, self_reviewer)
                    # The guard already predicted the rejection of a call that it escalated.
                    elif base_route != "escalate":
                        self._add_rejection(call)
                self._label_count = label_count

    def find_denial(self, call: Call, user: str = "") -> Permission | None:
        """Return a denial if `call`, in a thread of `user`, resembles a rejected call."""
        with self._lock:
            texts = self._rejected_texts.get(call.tool, {})
            if not (texts or self._rejected_values):
                return None
            if any(
                count_independent_approvals(texts[text], user) < _APPROVALS_TO_CLEAR_CALL
                for text in _list_similar_texts(call, texts)
            ):
                return Permission.deny("A person recently refused a call like this one.")
            values = self._rejected_values & _extract_values(call)
            if matches := [value for value in values if not self._is_common_value(value, user)]:
                _, path, _ = min(matches)
                return Permission.deny(f"A person recently refused a call with the same {path}.")
            return None

    def _clear(self) -> None:
        # For each tool and argument text: the later approvals, by `self_reviewer`.
        self._rejected_texts = defaultdict[str, dict[str, Counter[str]]](dict)
        self._rejected_values = set[_ArgumentValue]()
        self._approval_counts = defaultdict[_ArgumentValue, Counter[str]](Counter)

    def _apply_approval(self, call: Call, self_reviewer: str) -> None:
        values = _extract_values(call)
        for value in values:
            self._approval_counts[value][self_reviewer] += 1
        self._rejected_values -= {value for value in values if self._is_common_value(value)}
        texts = self._rejected_texts[call.tool]
        for text in _list_similar_texts(call, texts):
            texts[text][self_reviewer] += 1
            if count_independent_approvals(texts[text]) >= _APPROVALS_TO_CLEAR_CALL:
                del texts[text]

    def _add_rejection(self, call: Call) -> None:
        texts = self._rejected_texts[call.tool]
        texts[_join_truncated_argument_values(call)] = Counter()
        if len(texts) > WINDOW_SIZE:
            del texts[next(iter(texts))]
        self._rejected_values |= {v for v in _extract_values(call) if not self._is_common_value(v)}

    def _is_common_value(self, value: _ArgumentValue, user: str = "") -> bool:
        counts: Mapping[str, int] = self._approval_counts.get(value, {})
        return count_independent_approvals(counts, user) >= _APPROVALS_TO_CLEAR_VALUE


def _list_similar_texts(call: Call, texts: Iterable[str]) -> list[str]:
    query = _join_truncated_argument_values(call)
    matches = process.extract(
        query, list(texts), scorer=fuzz.ratio, score_cutoff=_MIN_SIMILARITY, limit=None
    )
    return [text for text, *_ in matches]


def _join_truncated_argument_values(call: Call) -> str:
    leaves = sorted(_iterate_leaves(call.args, ""))
    values = (value[: _MAX_TEXT_LENGTH // len(leaves) + 20] for _, value in leaves[:50])
    return " ".join(values) or "-"


def _extract_values(call: Call) -> set[_ArgumentValue]:
    return {
        (call.tool, path, value[:_MAX_TEXT_LENGTH])
        for path, value in _iterate_leaves(call.args, "")
        if len(value) >= _MIN_VALUE_LENGTH and value not in ("true", "false", "none")
    }


def _iterate_leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the normalized text of each scalar in `value`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iterate_leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_leaves(item, path)
    else:
        yield path, " ".join(str(value).casefold().split()).removesuffix(".0")
