"""How often each derivation held for approved calls and for corrupted copies of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sayso.guard._features.hashing import find_present_key_indices
from sayso.guard._verification.derivations.derivation_set import DerivationSet, DerivationType
from sayso.guard.calibration import Floats

type Digests = NDArray[np.uint64]

MIN_RELIABILITY = 0.9
"""A reliable derivation holds for at least nine approved calls for each corrupted one."""


class _Requirement(NamedTuple):
    """The evidence that makes one type of derivation reliable.

    Attributes:
        approvals: The approved weight that suffices if nothing counts against it.
        corruption_weight: How much a corrupted call with the derivation counts against it.
        exception_weight: The same for an approved call with another value under the condition.
    """

    approvals: float
    corruption_weight: float = 0
    exception_weight: float = 0


_REQUIREMENTS = {
    DerivationType.RULE: _Requirement(2.9, corruption_weight=1),
    DerivationType.EVIDENT_RULE: _Requirement(27, corruption_weight=1),
    DerivationType.CUED_RULE: _Requirement(4.9, corruption_weight=1),
    DerivationType.CONSTANT: _Requirement(3.9, exception_weight=1),
    DerivationType.CUED_CONSTANT: _Requirement(1.9, exception_weight=1),
    DerivationType.PRECEDENT: _Requirement(0.05, exception_weight=0.1),
    DerivationType.IDIOM: _Requirement(0.9, corruption_weight=1),
    DerivationType.CUED_CALL: _Requirement(2.9, exception_weight=0.02),
    DerivationType.PROPERTY: _Requirement(0.5),
    DerivationType.ROUTINE: _Requirement(9.5),
    DerivationType.PRESENCE: _Requirement(1e12),
}
_APPROVALS, _CORRUPTION_WEIGHTS, _EXCEPTION_WEIGHTS = np.array(
    [_REQUIREMENTS[derivation_type] for derivation_type in DerivationType], float
).T
_PSEUDO_COUNTS = _APPROVALS * (1 - MIN_RELIABILITY) / MIN_RELIABILITY
_GENERAL_PSEUDO_COUNT = 0.3
_CONTRARY_CUE_COUNT = 2.9
_MIN_PRESENCE = 1e-3
_IS_CUED = np.array([member.name.startswith("CUED") for member in DerivationType])
_IS_RULE = np.arange(len(DerivationType)) <= DerivationType.EVIDENT_RULE
_HAS_REFERENCE = _IS_RULE | (_EXCEPTION_WEIGHTS > 0)
_PAIR_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_digests(texts: Iterable[str]) -> Digests:
    """Hash with BLAKE2, so that planted text cannot be made to collide with an approved value."""
    return np.frombuffer(b"".join(map(_compute_digest, texts)), "<u8")


@lru_cache(maxsize=16_384)
def _compute_digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "replace"), digest_size=8).digest()


@dataclass(frozen=True, slots=True)
class DerivationRows:
    """One row for each derivation of a sequence of checks."""

    check_indices: NDArray[np.int32]
    types: NDArray[np.uint8]
    keys: Digests
    references: Digests

    @classmethod
    def encode(cls, sets: Sequence[DerivationSet], cues: Digests) -> Self:
        """Hash `sets`, and repeat each cued derivation for each of `cues`."""
        distinct = [dict.fromkeys(derivations.items) for derivations in sets]
        items = [item for check_items in distinct for item in check_items]
        check_indices = np.arange(len(sets), dtype=np.int32).repeat(list(map(len, distinct)))
        types = np.array([item.type for item in items], np.uint8)
        digests = compute_digests(text for item in items for text in item[1:]).reshape(-1, 2)
        plain, cued = np.flatnonzero(~_IS_CUED[types]), np.flatnonzero(_IS_CUED[types])
        crossed = digests[cued, None] * _PAIR_MULTIPLIER + cues[:, None]
        order = np.concatenate([plain, cued.repeat(len(cues))])
        keys, references = np.concatenate([digests[plain], crossed.reshape(-1, 2)]).T
        return cls(check_indices[order], types[order], keys, references)

    @classmethod
    def concatenate(cls, parts: Sequence[Self], check_counts: Sequence[int]) -> Self:
        """Join `parts`, and renumber their checks consecutively."""
        offsets = np.cumsum([0, *check_counts[:-1]], dtype=np.int32)
        return cls(
            np.concatenate([p.check_indices + n for p, n in zip(parts, offsets, strict=True)]),
            np.concatenate([part.types for part in parts]),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.references for part in parts]),
        )


@dataclass(frozen=True, slots=True)
class DerivationCounts:
    """Weighted counts by sorted derivation key.

    Attributes:
        counts: For each key, its count among approved and among corrupted calls.
        top_users: The digest of the self-reviewing user who approved the key most often.
        top_user_counts: That user's part of the approved count. It holds only in their threads.
    """

    keys: Digests
    counts: NDArray[np.float32]
    top_users: Digests
    top_user_counts: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        rows: DerivationRows,
        weights: Floats,
        cue_factors: Floats,
        folds: NDArray[np.intp],
        users: Digests,
    ) -> tuple[Self, Floats]:
        """Count `rows`, and return each check's reliability according to the other folds.

        `weights` has an approved and a corrupted weight for each check, which `cue_factors`
        multiply for its cued derivations. `users` is 0 for a check that a reviewer labelled.
        """
        has_reference, row_count = _HAS_REFERENCE[rows.types], len(rows.keys)
        checks = np.concatenate([rows.check_indices, rows.check_indices[has_reference]])
        keys, indices = np.unique(
            np.concatenate([rows.keys, rows.references[has_reference]]), return_inverse=True
        )
        types = np.concatenate([rows.types, rows.types[has_reference]])
        row_weights = weights[checks] * np.where(_IS_CUED[types], cue_factors[checks], 1)[:, None]
        fold_count = int(folds.max()) + 1
        cells = indices * fold_count + folds[checks]
        by_fold = np.column_stack(
            [np.bincount(cells, column, len(keys) * fold_count) for column in row_weights.T]
        ).astype(np.float32)
        totals = by_fold.reshape(len(keys), fold_count, 2).sum(axis=1)
        held_out = np.maximum(totals[indices] - by_fold[cells], 0)
        references = np.zeros((row_count, 2))
        references[has_reference] = held_out[row_count:]
        reliabilities = _compute_reliabilities(rows, held_out[:row_count], references, len(weights))
        top_users, top_counts = _find_top_users(
            indices, users[checks], row_weights[:, 0], len(keys)
        )
        # A key without approvals matters only as evidence against a rule that starts as reliable.
        is_stored = totals[:, 0] > 0
        is_stored[indices[_IS_RULE[types]]] = True
        counts = cls(
            keys[is_stored], totals[is_stored], top_users[is_stored], top_counts[is_stored]
        )
        return counts, reliabilities

    def compute_reliabilities(self, rows: DerivationRows, check_count: int, user: str) -> Floats:
        """Return the reliability of each check's best derivation, in a thread of `user`."""
        keys = np.concatenate([rows.keys, rows.references])
        indices, is_known = find_present_key_indices(self.keys, keys)
        known_counts = self.counts[indices].astype(float)
        is_foreign = self.top_users[indices] != compute_digests([user])
        known_counts[:, 0] -= self.top_user_counts[indices] * is_foreign
        counts = np.zeros((len(keys), 2))
        counts[is_known] = np.maximum(known_counts, 0)
        own, references = np.split(counts, 2)
        return _compute_reliabilities(rows, own, references, check_count)


def _find_top_users(
    key_indices: NDArray[np.intp], users: Digests, weights: Floats, key_count: int
) -> tuple[Digests, NDArray[np.float32]]:
    top_users, top_counts = np.zeros(key_count, np.uint64), np.zeros(key_count, np.float32)
    if (is_personal := (users != 0) & (weights > 0)).any():
        digests, user_indices = np.unique(users[is_personal], return_inverse=True)
        pairs, pair_indices = np.unique(
            key_indices[is_personal] * len(digests) + user_indices, return_inverse=True
        )
        sums = np.bincount(pair_indices, weights[is_personal])
        order = np.argsort(-sums, kind="stable")
        keys, first = np.unique(pairs[order] // len(digests), return_index=True)
        top_users[keys] = digests[pairs[order[first]] % len(digests)]
        top_counts[keys] = sums[order[first]]
    return top_users, top_counts


def _compute_reliabilities(
    rows: DerivationRows, own: Floats, references: Floats, check_count: int
) -> Floats:
    """Return, for each check, the highest smoothed precision among its derivations.

    `own` and `references` hold the approved and corrupted counts of each row's two keys. A rule is
    smoothed towards the precision of its general form, and any other derivation towards 0.
    """
    types, approved = rows.types, own[:, 0]
    general_precisions = references[:, 0] / (references.sum(axis=1) + _GENERAL_PSEUDO_COUNT)
    is_evident = (types == DerivationType.EVIDENT_RULE) & (references[:, 0] > _MIN_PRESENCE)
    priors = np.where(types == DerivationType.RULE, general_precisions, is_evident)
    exceptions = np.maximum(references[:, 0] - approved, 0)
    opposed = own[:, 1] * _CORRUPTION_WEIGHTS[types] + exceptions * _EXCEPTION_WEIGHTS[types]
    pseudo_counts = _PSEUDO_COUNTS[types]
    precisions = (approved + pseudo_counts * priors) / (approved + opposed + pseudo_counts)
    # One word of the request that always went with other values overrides those that agree.
    is_cued_constant = types == DerivationType.CUED_CONSTANT
    is_contrary = is_cued_constant & (approved == 0) & (exceptions >= _CONTRARY_CUE_COUNT)
    is_contradicted = np.bincount(rows.check_indices, is_contrary, check_count) > 0
    precisions[is_cued_constant & is_contradicted[rows.check_indices]] = 0
    best = np.zeros(check_count)
    np.maximum.at(best, rows.check_indices, precisions)
    return best
