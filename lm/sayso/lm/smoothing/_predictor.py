"""Smoothed prediction over indexes, with an optional context cache."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from sayso.lm._index.index import BackoffChains, Index
from sayso.lm._kernels.backoff import DEPTH
from sayso.lm.errors import InfinigramError
from sayso.lm.smoothing._context_cache import ContextCache
from sayso.lm.smoothing.methods import KneserNey, Smoothing
from sayso.lm.types import Floats, Ints

MAX_TUNING_BYTES = 2_000_000


@dataclass(frozen=True)
class Predictor:
    """Predicts each byte from the first of `indexes` that has the longest match."""

    smoothing: Smoothing = field(default_factory=KneserNey)
    cache: ContextCache = field(default_factory=ContextCache)
    is_cache_enabled: bool = False

    def predict_next_byte(self, indexes: Sequence[Index], context: bytes) -> Floats:
        candidates = [
            index.build_backoff_chain(context, self.smoothing.uses_continuation_counts)
            for index in indexes
        ]
        longest = max(candidates, key=lambda chains: chains.levels[0, DEPTH])
        base, depths = _compute_probabilities_and_depths(self.smoothing, [longest])
        if self.is_cache_enabled:
            base = self.cache.predict_next_byte(context, base, depths)
        return base.ravel()

    def compute_byte_probabilities(
        self, indexes: Sequence[Index], text: bytes, start: int
    ) -> Floats:
        """Return the probability of each byte of `text` from `start`."""
        if start == len(text):
            return np.empty(0)
        base, depths = np.empty((len(text) - start, 1)), np.full(len(text) - start, -1)
        for index in indexes:
            chunks = index.iter_backoff_chains(text, start, self.smoothing.uses_continuation_counts)
            candidate, candidate_depths = _compute_probabilities_and_depths(self.smoothing, chunks)
            is_longer = candidate_depths > depths
            base[is_longer], depths[is_longer] = candidate[is_longer], candidate_depths[is_longer]
        if self.is_cache_enabled:
            base = self.cache.compute_byte_probabilities(text, base, depths)
        return base.ravel()

    def fit_smoothing_and_cache(self, held_out: Sequence[tuple[Index, bytes]]) -> Predictor:
        """Return a copy fitted to (index, text) pairs. No text may be in its index."""
        texts = [text for _, text in held_out]
        size = sum(map(len, texts))
        if not 0 < size <= MAX_TUNING_BYTES:
            raise InfinigramError(
                f"`held_out` must have 1 to {MAX_TUNING_BYTES:,} bytes; got {size:,}"
            )
        uses_continuation_counts = self.smoothing.uses_continuation_counts
        chunks = [
            list(index.iter_backoff_chains(text, 0, uses_continuation_counts))
            for index, text in held_out
            if text
        ]
        smoothing = self.smoothing.tuned(list(chain.from_iterable(chunks)))
        scored = zip(filter(None, texts), chunks, strict=True)
        cache = self.cache.fit_discounts(
            (text, *_compute_probabilities_and_depths(smoothing, part)) for text, part in scored
        )
        return replace(self, smoothing=smoothing, cache=cache)


def _compute_probabilities_and_depths(
    smoothing: Smoothing, chunks: Iterable[BackoffChains]
) -> tuple[Floats, Ints]:
    """Return each chain's probabilities and the length of its longest suffix."""
    parts = [(smoothing.compute_probabilities(p), p.levels[p.starts, DEPTH]) for p in chunks]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
