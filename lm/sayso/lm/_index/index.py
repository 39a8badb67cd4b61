"""Exact byte queries over a sequence of shards, independent of smoothing and normal forms."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from sayso.lm._index.shard import Shard
from sayso.lm._kernels import backoff, lookup, scan
from sayso.lm._layout import BOUNDARY, DESCRIPTOR, LANES
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Ints, Scores

_QUERY_PADDING = bytes(LANES)
_CHAINS_PER_CHUNK = 1 << 13
_INTERLEAVED_SEARCHES = 32
_ROWS_PER_CHUNK = 1 << 22


@dataclass(frozen=True)
class BackoffChains:
    """Concatenated back-off chains. `fill_backoff_chains` defines the columns of `levels`."""

    starts: Ints  # each chain's first row in `levels`
    levels: Ints
    counts: Ints  # for each level, the count of the text's next byte, or all 256 counts

    @cached_property
    def chain_ids(self) -> Ints:
        """The chain index of each level."""
        sizes = np.diff(self.starts, append=len(self.levels))
        return np.repeat(np.arange(len(self.starts)), sizes)


class Index:
    """A sequence of shards. Immutable, so threads and forked processes can share it."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = tuple(shards)
        self.descriptors = np.array([shard.descriptor[0] for shard in shards], DESCRIPTOR)
        self._document_offsets = [0, *accumulate(map(len, shards))]
        self.size = sum(shard.header.row_count - len(shard) for shard in shards)
        self._scratch = threading.local()

    def __len__(self) -> int:
        return self._document_offsets[-1]

    @cached_property
    def document_lengths(self) -> Ints:
        return np.concatenate([np.diff(shard.starts) - 1 for shard in self.shards])

    def locate_document(self, document: int) -> tuple[Shard, int]:
        """Return the shard that contains `document`, and its number within that shard."""
        if not 0 <= document < len(self):
            raise InfinigramError(f"no document {document}: the index has {len(self)} documents")
        shard_index = bisect_right(self._document_offsets, document) - 1
        return self.shards[shard_index], document - self._document_offsets[shard_index]

    def count_occurrences(self, query: bytes) -> int:
        return lookup.count_query_occurrences(self.descriptors, _QUERY_PADDING + query)

    def count_batch(self, queries: Sequence[bytes]) -> Ints:
        counts = np.zeros(len(queries), np.int64)
        searches = np.empty((_INTERLEAVED_SEARCHES, 4), np.int64)
        lookup.add_query_counts(self.descriptors, *_pack_queries(queries), searches, counts)
        return counts

    def count_next_bytes(self, context: bytes, min_length: int = 0) -> tuple[Ints, int]:
        """Return the 256 counts after the longest suffix that has a next byte, and its length."""
        counts = np.zeros(256, np.int64)
        return counts, lookup.count_next_bytes(
            self.descriptors, _QUERY_PADDING + context, min_length, counts
        )

    def count_next_bytes_batch(self, contexts: Sequence[bytes], min_length: int) -> Ints:
        counts = np.zeros((len(contexts), 256), np.int64)
        lookup.count_next_bytes_batch(
            self.descriptors, *_pack_queries(contexts), min_length, counts
        )
        return counts

    def find_longest_suffix_ranges(self, queries: Sequence[bytes]) -> Ints:
        """Return (length, lo, hi) of the longest occurring suffix, for each query and shard."""
        ranges = np.empty((len(queries), len(self.shards), 3), np.int64)
        lookup.fill_longest_suffix_ranges(self.descriptors, *_pack_queries(queries), ranges)
        return ranges

    def iter_occurrences(self, query: bytes) -> Iterator[tuple[Ints, Ints]]:
        """Yield (document numbers, start offsets) of all occurrences, in bounded chunks."""
        ranges = self.find_longest_suffix_ranges([query])[0].tolist()
        for shard_index, (length, lo, hi) in enumerate(ranges):
            for start in range(lo, hi if length == len(query) else lo, _ROWS_PER_CHUNK):
                stop = min(start + _ROWS_PER_CHUNK, hi)
                documents, ends = self.shards[shard_index].locate_rows(start, stop)
                yield documents + self._document_offsets[shard_index], ends - length

    def score_text(self, text: bytes, max_context_length: int) -> Scores:
        columns = np.zeros((4, len(text)), np.int64)
        scan.fill_byte_scores(self.descriptors, _QUERY_PADDING + text, max_context_length, columns)
        return Scores(*columns)

    def build_backoff_chain(self, context: bytes, uses_continuation_counts: bool) -> BackoffChains:
        """Return the back-off chain of `context`, with the counts of all 256 bytes."""
        context = context[-backoff.MAX_DEPTH :]
        starts, level_table, counts = self._fill_chains(
            _QUERY_PADDING + context, len(context), 1, uses_continuation_counts
        )
        return BackoffChains(starts, level_table, counts[: len(level_table)].copy())

    def iter_backoff_chains(
        self, text: bytes, start: int, uses_continuation_counts: bool
    ) -> Iterator[BackoffChains]:
        """Yield, in chunks, the chain before each byte from `start`, with that byte's counts."""
        padded = _QUERY_PADDING + text
        while start < len(text):
            max_chains = min(len(text) - start, _CHAINS_PER_CHUNK)
            starts, level_table, _ = self._fill_chains(
                padded, start, max_chains, uses_continuation_counts
            )
            yield BackoffChains(starts, level_table, level_table[:, backoff.COUNT, None])
            start += len(starts)

    def _fill_chains(
        self, padded: bytes, start: int, max_chains: int, uses_continuation_counts: bool
    ) -> tuple[Ints, Ints, Ints]:
        if not hasattr(self._scratch, "arrays"):
            memo_size = min(self.size // 64 + 1, 1 << 16)
            self._scratch.counts = np.empty((backoff.MAX_DEPTH + 1, 256), np.int64)
            self._scratch.arrays = (
                np.empty((len(self.shards), 3), np.int64),
                np.empty((BOUNDARY + 1, 4), np.int64),
                np.empty(256, np.int64),
                np.zeros(memo_size, np.int64),
                np.empty((memo_size, 256), np.uint16),
            )
        arrays, counts = self._scratch.arrays, self._scratch.counts
        starts = np.empty(max_chains, np.int64)
        level_table = np.empty((12 * max_chains + backoff.MAX_DEPTH, 6), np.int64)
        chain_count, level_count = backoff.fill_backoff_chains(
            self.descriptors,
            padded,
            start,
            uses_continuation_counts,
            arrays,
            starts,
            level_table,
            counts,
        )
        return starts[:chain_count], level_table[:level_count], counts


def _pack_queries(queries: Sequence[bytes]) -> tuple[bytes, Ints]:
    stops = np.fromiter(map(len, queries), np.int64, len(queries)).cumsum() + LANES
    return _QUERY_PADDING + b"".join(queries), stops
