"""Two logistic models over hashed features.

The additive model sums all weights. The noisy-AND model scores the call and each value separately
and multiplies the probabilities, so high-scoring values cannot offset a low-scoring one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from sayso.guard._features.extraction import (
    FEATURE_GROUPS,
    EncodedCall,
    get_feature_scales,
    get_group_indices,
)
from sayso.guard._features.hashing import KeyArray, find_present_key_indices
from sayso.guard.calibration import Floats, sigmoid

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Ints = NDArray[np.intp]

_PART_BIAS = 2.0  # the noisy-AND log-odds of a part that has no known feature
_L2_PENALTY = 0.3
_MAX_ITERATIONS = 30
_MAX_VOCABULARY_SIZE = 200_000


@dataclass(frozen=True, slots=True)
class FeatureWeights:
    """Sorted feature `keys`. Each row of `table` holds a noisy-AND and an additive weight."""

    keys: KeyArray
    table: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        calls: Sequence[EncodedCall],
        labels: Floats,
        weights: Floats,
        groups: Ints,
        folds: Ints,
    ) -> tuple[Self, Floats]:
        """Return the weights averaged over `folds`, and each call's two out-of-fold log-odds."""
        keys = _select_vocabulary(calls, groups)
        part_counts = np.array([call.part_count for call in calls])
        design, starts = _build_call_part_matrix(calls, keys), np.cumsum(part_counts) - part_counts
        # One column for each fold, with zero weight on its own calls: one pass fits all folds.
        fold_weights = weights[:, None] * (folds[:, None] != np.arange(folds.max() + 1))

        def apply_noisy_and(part_scores: Floats) -> tuple[Floats, Floats]:
            log_odds = _compute_noisy_and_log_odds(part_scores, starts)
            scale = np.repeat(1 + np.exp(log_odds), part_counts, axis=0)
            return log_odds, sigmoid(-part_scores - _PART_BIAS) * scale

        def apply_sum(part_scores: Floats) -> tuple[Floats, Floats]:
            return np.add.reduceat(part_scores, starts), np.ones(1)

        columns, out_of_fold = [], []
        for combine in (apply_noisy_and, apply_sum):
            solution = _minimize_log_loss(
                design, combine, part_counts, labels[:, None], fold_weights
            )
            columns.append(solution.mean(axis=1) * get_feature_scales(keys))
            out_of_fold.append(combine(design @ solution)[0][np.arange(len(calls)), folds])
        return cls(keys, np.column_stack(columns)), np.column_stack(out_of_fold)

    def compute_contributions(self, call: EncodedCall) -> Floats:
        """Return the summed weights of `call`, with shape (parts, feature groups, 2 models)."""
        rows, is_known = find_present_key_indices(self.keys, call.keys)
        group_count, part_indices = len(FEATURE_GROUPS), call.part_indices[is_known].astype(np.intp)
        cells = part_indices * group_count + get_group_indices(call.keys[is_known])
        sums = [np.bincount(cells, w, call.part_count * group_count) for w in self.table[rows].T]
        return np.array(sums, float).T.reshape(call.part_count, group_count, 2)


def compute_log_odds(part_scores: Floats) -> Floats:
    """Return both models' log-odds from `part_scores`, which has shape (parts, ..., 2 models)."""
    noisy_and = _compute_noisy_and_log_odds(part_scores[..., 0], np.zeros(1, np.intp))[0]
    return np.stack([noisy_and, part_scores[..., 1].sum(axis=0)], axis=-1)


def _compute_noisy_and_log_odds(part_scores: Floats, call_starts: Ints) -> Floats:
    part_surprisals = np.logaddexp(0, -part_scores - _PART_BIAS)
    surprisal = np.maximum(np.add.reduceat(part_surprisals, call_starts), 1e-12)
    return np.asarray(-surprisal - np.log(-np.expm1(-surprisal)))


def _select_vocabulary(calls: Sequence[EncodedCall], groups: Ints) -> KeyArray:
    """Return the keys that occur in two or more groups. Any other key would only overfit."""
    keys_by_group: dict[int, list[KeyArray]] = {}
    for call, group in zip(calls, groups.tolist(), strict=True):
        keys_by_group.setdefault(group, []).append(call.keys)
    keys, counts = _sort_and_count_keys(
        np.concatenate([_sort_and_count_keys(np.concatenate(k))[0] for k in keys_by_group.values()])
    )
    size = min(_MAX_VOCABULARY_SIZE, (counts > 1).sum())
    return keys[np.sort(np.argsort(-counts, kind="stable")[:size])]


def _sort_and_count_keys(keys: KeyArray) -> tuple[KeyArray, Ints]:
    """Sort `keys` in place, and return the distinct keys with their counts."""
    keys.sort()
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return keys[starts], np.diff(starts, append=len(keys))


def _build_call_part_matrix(calls: Sequence[EncodedCall], keys: KeyArray) -> csr_array[np.float32]:
    """Return a sparse matrix with a row for each part of each call, and a column for each key."""
    from scipy.sparse import csr_array

    columns, row_lengths = [], [np.zeros(1, np.intp)]
    for call in calls:
        key_indices, is_known = find_present_key_indices(keys, call.keys)
        columns.append(key_indices.astype(np.int32))
        row_lengths.append(np.bincount(call.part_indices[is_known], minlength=call.part_count))
    indices = np.concatenate(columns)
    indptr = np.cumsum(np.concatenate(row_lengths), dtype=np.int32)
    del columns  # It uses as much memory as the matrix.
    shape = len(indptr) - 1, len(keys)
    return csr_array((get_feature_scales(keys)[indices], indices, indptr), shape)


def _minimize_log_loss(
    design: csr_array[np.float32],
    combine_parts: Callable[[Floats], tuple[Floats, Floats]],
    part_counts: Ints,
    labels: Floats,
    fold_weights: Floats,
) -> NDArray[Any]:
    """Fit one weight column for each fold. `combine_parts` returns log-odds and their gradient."""
    from scipy.optimize import minimize

    shape = design.shape[1], fold_weights.shape[1]

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        part_scores = design @ parameters.reshape(shape).astype(np.float32)
        log_odds, slopes = combine_parts(part_scores.astype(float))
        residuals = fold_weights * (sigmoid(log_odds) - labels)
        part_residuals = np.repeat(residuals, part_counts, axis=0) * slopes
        gradient = (design.T @ part_residuals.astype(np.float32)).ravel() + _L2_PENALTY * parameters
        log_loss = (fold_weights * (np.logaddexp(0, log_odds) - labels * log_odds)).sum()
        return log_loss + _L2_PENALTY / 2 * np.square(parameters).sum(), gradient

    solution = np.zeros(shape[0] * shape[1])
    if solution.size:
        options: Any = {"maxiter": _MAX_ITERATIONS, "maxcor": 5}
        solution = minimize(
            compute_loss_and_gradient, solution, jac=True, method="L-BFGS-B", options=options
        ).x
    return solution.reshape(shape).astype(np.float32)
