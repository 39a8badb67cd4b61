"""A cache language model: the context's own n-gram counts, interpolated with the corpus model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sayso.lm._index.index import BackoffChains
from sayso.lm._kernels.backoff import COUNT, DEPTH, TOTAL
from sayso.lm.smoothing import _discounting
from sayso.lm.smoothing._discounting import DiscountTable, TuningSample
from sayso.lm.smoothing.methods import DEFAULT_PARAMETERS
from sayso.lm.types import Floats, Ints

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_DEPTH_BINS = np.array([0, 4, 6, 8, 12, 16, 32])  # bins of the corpus's match length
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, repr=False)
class ContextCache:
    """Discounts for each n-gram order and corpus match length.

    In all methods, `base` is the corpus model's probabilities and `depths` its match lengths.
    """

    table: DiscountTable = field(default_factory=lambda: DEFAULT_PARAMETERS["cache"])

    def __post_init__(self) -> None:
        size = len(_ORDERS) * len(_DEPTH_BINS)
        object.__setattr__(self, "table", _discounting.validate_table(self.table, size))

    def __repr__(self) -> str:
        return "ContextCache()"

    def predict_next_byte(self, context: bytes, base: Floats, depths: Ints) -> Floats:
        """Return the next byte's probabilities, with shape (1, 256)."""
        data = np.frombuffer(context, np.uint8)
        positions = np.arange(len(data))
        for order in range(1, min(_ORDERS[-1], len(data)) + 1):
            positions = positions[positions >= order]
            positions = positions[data[positions - order] == data[-order]]
            if not len(positions):
                break
            if order in _ORDERS:
                counts = np.bincount(data[positions], minlength=256)
                count_of_counts = np.bincount(np.minimum(counts, 3), minlength=4)[1:]
                level = np.array([[order, len(positions), *count_of_counts, 0]])
                base = self._interpolate_level(level, counts[None], base, depths)
        return base

    def compute_byte_probabilities(self, text: bytes, base: Floats, depths: Ints) -> Floats:
        """Return the probability of each of the last `len(base)` bytes of `text`, as a column."""
        for levels in _iter_ngram_level_counts(text):
            levels = levels[len(text) - len(base) :]
            base = self._interpolate_level(levels, levels[:, COUNT, None], base, depths)
        return base

    def fit_discounts(self, held_out: Iterable[tuple[bytes, Floats, Ints]]) -> Self:
        """Return a copy fitted to (text, base, depths) triples."""
        samples = []
        for text, base, depths in held_out:
            levels = np.stack(list(_iter_ngram_level_counts(text))[::-1], axis=1).reshape(-1, 6)
            # Drop unseen contexts, which have no effect, but keep one level in every chain.
            levels = levels[(levels[:, TOTAL] > 0) | (levels[:, DEPTH] == _ORDERS[0])]
            stops = np.flatnonzero(levels[:, DEPTH] == _ORDERS[0]) + 1
            chains = BackoffChains(np.append(0, stops[:-1]), levels, levels[:, COUNT, None])
            samples.append(
                TuningSample(chains, _select_table_rows(levels, depths[chains.chain_ids]), base)
            )
        return replace(
            self,
            table=_discounting.fit_discount_table(self.table, samples, _discounting.MAX_STRENGTH),
        )

    def _interpolate_level(self, levels: Ints, counts: Ints, base: Floats, depths: Ints) -> Floats:
        parameters = _discounting.table_to_array(self.table)[_select_table_rows(levels, depths)]
        retained, backoff = _discounting.split_probability_mass(
            parameters, BackoffChains(np.arange(len(levels)), levels, counts)
        )
        return retained + backoff[:, None] * base


def _select_table_rows(levels: Ints, depths: Ints) -> Ints:
    depth_bin = np.searchsorted(_DEPTH_BINS, depths, side="right") - 1
    return np.searchsorted(_ORDERS, levels[:, DEPTH]) * len(_DEPTH_BINS) + depth_bin


def _iter_ngram_level_counts(text: bytes) -> Iterator[Ints]:
    """Yield, for each order from the lowest, every byte's level over the preceding bytes."""
    symbols = np.frombuffer(text, np.uint8).astype(np.uint64) + np.uint64(1)
    context_hashes = np.zeros(len(text), np.uint64)
    for order in range(1, _ORDERS[-1] + 1):
        context_hashes[order:] += symbols[:-order]
        context_hashes *= _HASH_MULTIPLIER
        if order in _ORDERS:
            ones = np.ones((len(text), 1), np.int64)
            count = _sum_preceding_by_key(context_hashes + symbols, ones)
            # Each byte increments its own count, which can move it between N1, N2 and N3_PLUS.
            count_classes = np.arange(1, 4)
            class_deltas = (np.minimum(count + 1, 3) == count_classes) * 1 - (
                np.minimum(count, 3) == count_classes
            )
            cumulative = _sum_preceding_by_key(context_hashes, np.hstack([ones, class_deltas]))
            yield np.hstack([order * ones, cumulative, count])


def _sum_preceding_by_key(keys: NDArray[np.uint64], values: Ints) -> Ints:
    """Return, for each row of `values`, the sum of the earlier rows with the same key."""
    order = np.argsort(keys, kind="stable")
    prefix_sums = np.cumsum(values[order], axis=0) - values[order]
    sums = np.empty_like(values)
    sums[order] = prefix_sums - prefix_sums[np.searchsorted(keys[order], keys[order])]
    return sums
