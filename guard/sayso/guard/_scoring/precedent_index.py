"""An infinigram index of labelled calls. A scorer has one for allowed and one for rejected calls.

It indexes fingerprints, with one hash byte for each token: a long match still implies the same
tokens in the same order, but the text cannot be recovered. The summaries that reviewers see are
stored separately, so erasing a thread changes no score.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import Indel

import sayso.lm
from sayso.guard._features.extraction import EncodedCall
from sayso.guard._features.text import truncate_text
from sayso.guard.conversation import Example
from sayso.guard.verdict import Precedent

_MAX_CANDIDATES = 40
_MAX_MATCH_OCCURRENCES = 1000


class PrecedentSummary(NamedTuple):
    run: str
    tool: str
    args: dict[str, Any]


@dataclass(frozen=True)
class PrecedentIndex:
    """The distinct calls whose label is `allowed`, oldest first. An erased summary is None."""

    allowed: bool
    fingerprints: Sequence[bytes]
    summaries: Sequence[PrecedentSummary | None] = ()

    @classmethod
    def from_examples(cls, allowed: bool, examples: Iterable[tuple[Example, EncodedCall]]) -> Self:
        latest = {call.fingerprint: e for e, call in examples if e.allowed == allowed}
        summaries = [
            PrecedentSummary(e.run, e.case.call.tool, _truncate_json(e.case.call.args))
            for e in latest.values()
        ]
        return cls(allowed, list(latest), summaries)

    def compute_match_lengths(self, fingerprint: bytes) -> NDArray[np.int64]:
        """Return the length of the longest indexed match that ends at each token."""
        if not self.fingerprints:
            return np.zeros(len(fingerprint), np.int64)
        return self._infinigram.scores(fingerprint).match

    def find_nearest_precedent(
        self, call: EncodedCall, match_lengths: NDArray[np.int64]
    ) -> Precedent | None:
        """Return the most similar call of the same tool, among recent and long-matching calls."""
        candidates = self._indices_by_tool.get(call.tool, [])
        if len(candidates) > _MAX_CANDIDATES:
            matching = self._iter_long_match_indices(call.fingerprint, match_lengths)
            same_tool = (i for i in matching if (s := self.summaries[i]) and s.tool == call.tool)
            candidates = [*candidates[-_MAX_CANDIDATES:], *islice(same_tool, 2 * _MAX_CANDIDATES)]
        choices = [self.fingerprints[i] for i in candidates]
        best = process.extractOne(call.fingerprint, choices, scorer=Indel.normalized_similarity)
        if best is None or (summary := self.summaries[candidates[best[2]]]) is None:
            return None
        return Precedent(**summary._asdict(), allowed=self.allowed, similarity=round(best[1], 3))

    def copy_without_summaries(self, run_ids: Collection[str]) -> Self:
        """Return a copy without the summaries of `run_ids`."""
        summaries = [None if s is None or s.run in run_ids else s for s in self.summaries]
        return replace(self, summaries=summaries)

    def _iter_long_match_indices(
        self, fingerprint: bytes, match_lengths: NDArray[np.int64]
    ) -> Iterable[int]:
        """Yield the indices of the calls that contain one of the two longest disjoint matches."""
        lengths = match_lengths.copy()
        for _ in range(2):
            end = int(lengths.argmax()) + 1
            start = end - int(lengths[end - 1])
            match = fingerprint[start:end]
            if match and self._infinigram.count(match) <= _MAX_MATCH_OCCURRENCES:
                indices = self._infinigram.document_counts(match)[0]
                yield from indices[::-1][:_MAX_CANDIDATES].tolist()
            lengths[start:end] = 0
            lengths[end:] = np.minimum(lengths[end:], np.arange(1, len(lengths) - end + 1))

    @cached_property
    def _infinigram(self) -> sayso.lm.Infinigram:
        return sayso.lm.Infinigram.build(self.fingerprints)

    @cached_property
    def _indices_by_tool(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, summary in enumerate(self.summaries):
            if summary:
                indices.setdefault(summary.tool, []).append(index)
        return indices


def compute_out_of_fold_match_lengths(
    calls: Sequence[EncodedCall], labels: NDArray[np.float64], folds: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return each call's longest match among the allowed and the rejected calls of other folds."""
    max_lengths = np.zeros((len(calls), 2))
    for fold in range(folds.max() + 1):
        held_out = [calls[i].fingerprint for i in np.flatnonzero(folds == fold).tolist()]
        for column, allowed in enumerate((True, False)):
            rows = np.flatnonzero((folds != fold) & (labels == allowed)).tolist()
            index = PrecedentIndex(allowed, list(dict.fromkeys(calls[i].fingerprint for i in rows)))
            lengths = {f: index.compute_match_lengths(f).max() for f in set(held_out)}
            max_lengths[folds == fold, column] = [lengths[f] for f in held_out]
    return max_lengths


def _truncate_json(value: Any, depth: int = 0) -> Any:
    """Limit the depth, item count and string length of `value`, for display."""
    if value is None or (isinstance(value, int | float) and abs(value) < 1e18):
        return value
    if not isinstance(value, Mapping | list | tuple):
        return truncate_text(str(value), 60)
    if depth == 3:
        return "…"
    if isinstance(value, Mapping):
        items = islice(value.items(), 4 if depth else 8)
        return {truncate_text(str(key), 60): _truncate_json(item, depth + 1) for key, item in items}
    return [_truncate_json(item, depth + 1) for item in value[:2]] + ["…"] * (len(value) > 2)
