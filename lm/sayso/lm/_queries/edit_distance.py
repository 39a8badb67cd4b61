"""Finds the corpus strings nearest to a query in edit distance.

Edits near the trie's root cause the most branching, so each traversal limits them. With d edits,
either the first half of the query has at most d // 2 (forward traversal), or the second half has
fewer than d − d // 2 (backward traversal).
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from sayso.lm._arguments import validate_max_distance
from sayso.lm._index.index import Index
from sayso.lm._kernels.edit_distance import UNREACHABLE, find_approximate_matches
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Neighbour

MAX_QUERY_BYTES = 10_000


def find_nearest_strings(index: Index, query: bytes, max_distance: int) -> list[Neighbour]:
    validate_max_distance(max_distance)
    if len(query) > MAX_QUERY_BYTES:
        raise InfinigramError(
            f"`query` must have at most {MAX_QUERY_BYTES:,} bytes; got {len(query):,}"
        )
    if count := index.count_occurrences(query):
        return [Neighbour(query, 0, count)]
    half = len(query) // 2
    for distance in range(1, max_distance + 1):
        forward_limit = distance // 2
        counts: Counter[bytes] = Counter()
        for shard_index in range(len(index.shards)):
            forwards = _iter_approximate_matches(
                index, shard_index, query, half, forward_limit, distance, True
            )
            backward_limit = distance - forward_limit - 1
            backwards = _iter_approximate_matches(
                index, shard_index, query[::-1], len(query) - half, backward_limit, distance, False
            )
            counts.update(dict([*forwards, *backwards]))
        if counts:
            ranked = sorted(counts.items(), key=lambda item: (-item[1], -len(item[0]), item[0]))
            return [Neighbour(text, distance, count) for text, count in ranked]
    return []


def _iter_approximate_matches(
    index: Index,
    shard_index: int,
    query: bytes,
    prefix_length: int,
    prefix_limit: int,
    distance: int,
    forwards: bool,
) -> Iterator[tuple[bytes, int]]:
    """Yield (string, count) within `distance`, with at most `prefix_limit` edits in the prefix."""
    shard, depth = index.shards[shard_index], len(query) + distance + 2
    # An insertion between the two halves counts towards the second.
    edit_limits = np.where(np.arange(len(query) + 1) < prefix_length, prefix_limit, distance)
    bands = np.full((depth, 2 * distance + 1), UNREACHABLE)
    for skipped in range(min(distance, len(query)) + 1):
        if skipped > edit_limits[skipped]:
            break
        bands[0, distance + skipped] = skipped
    symbols = np.frombuffer(query, np.uint8).astype(np.int64)
    scratch = np.empty((depth, 3), np.int64), np.empty((depth, 256), np.int64)
    matches, match_count = np.empty((0, 3), np.int64), 1024
    while match_count > len(matches):
        matches = np.empty((match_count, 3), np.int64)
        match_count = find_approximate_matches(
            index.descriptors, shard_index, symbols, edit_limits, forwards, bands, *scratch, matches
        )
    for end, length, count in matches[:match_count].tolist():
        yield shard["text"][end - length : end].tobytes(), count
