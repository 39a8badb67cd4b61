"""Exact queries over all shards.

A `query` has LANES padding bytes in front. A `batch` is that padding followed by the concatenated
queries, and `stops` holds each query's end offset.
"""

from sayso.lm._kernels.intrinsics import get_buffer_address, get_safe_address, min_int, prefetch
from sayso.lm._kernels.jit import Array, ShardDescriptor, kernel, subkernel
from sayso.lm._kernels.next_byte import add_next_byte_counts, find_suffix_with_next_byte
from sayso.lm._kernels.ranges import (
    find_query_row_bounds,
    halve_row_range,
    locate_longest_suffix,
    prefetch_text,
    widen_range_to_suffix,
)
from sayso.lm._layout import LANES


@subkernel
def _count_occurrences(shard: ShardDescriptor, row: int, length: int) -> int:
    lo, hi = widen_range_to_suffix(shard, row, row + 1, length)
    return hi - lo if length else int(shard.row_count - shard.document_count)


@kernel
def count_query_occurrences(shards: Array, query: bytes) -> int:
    total, length = 0, len(query) - LANES
    for shard_index in range(len(shards)):
        lcp, row = locate_longest_suffix(
            shards[shard_index], get_buffer_address(query) + len(query), length
        )
        if lcp == length:
            total += _count_occurrences(shards[shard_index], row, length)
    return total


@kernel
def add_query_counts(
    shards: Array, batch: bytes, stops: Array, searches: Array, counts: Array
) -> None:
    """Add each query's count to `counts`, interleaving searches to overlap their cache misses.

    `searches` has one row (lo, hi, end, length) for each interleaved search. A match sets lo = hi.
    """
    for first in range(0, len(stops), len(searches)):
        size = min_int(len(searches), len(stops) - first)
        for shard_index in range(len(shards)):
            shard = shards[shard_index]
            for i in range(size):
                end = get_buffer_address(batch) + stops[first + i]
                length = stops[first + i] - (stops[first + i - 1] if first + i else LANES)
                searches[i, 0], searches[i, 1] = find_query_row_bounds(shard, end, length)
                searches[i, 2], searches[i, 3] = end, length
            while _halve_active_searches(shard, searches, size):
                pass
            for i in range(size):
                if searches[i, 0] == searches[i, 1]:
                    counts[first + i] += _count_occurrences(shard, searches[i, 0], searches[i, 3])


@subkernel
def _halve_active_searches(shard: ShardDescriptor, searches: Array, size: int) -> int:
    for i in range(size):
        if searches[i, 1] - searches[i, 0] > 1:
            prefetch_text(shard, (searches[i, 0] + searches[i, 1]) >> 1)
    active_count = 0
    for i in range(size):
        if searches[i, 1] - searches[i, 0] > 1:
            _, lo, hi = halve_row_range(
                shard, searches[i, 0], searches[i, 1], searches[i, 2], searches[i, 3]
            )
            searches[i, 0], searches[i, 1] = lo, hi
            prefetch(
                get_safe_address(
                    shard, shard.lcp + lo if lo == hi else shard.positions + 2 * (lo + hi)
                )
            )
            active_count += 1
    return active_count


@subkernel
def _fill_next_byte_counts(
    shards: Array, end: int, length: int, min_length: int, counts: Array
) -> int:
    for shard_index in range(len(shards)):
        shard = shards[shard_index]
        lcp, row = locate_longest_suffix(shard, end, length)
        lo, hi = widen_range_to_suffix(shard, row, row + 1, lcp)
        lo, hi, lcp = find_suffix_with_next_byte(shard, lo, hi, lcp)
        if lcp > min_length and shard_index:
            for byte in range(256):
                counts[byte] = 0
        if lcp >= min_length:
            min_length = lcp
            add_next_byte_counts(shard, lo, hi, counts)
    return min_length


@kernel
def count_next_bytes(shards: Array, query: bytes, min_length: int, counts: Array) -> int:
    """Fill `counts` for the longest suffix with a next byte, if it reaches `min_length`."""
    end = get_buffer_address(query) + len(query)
    return _fill_next_byte_counts(shards, end, len(query) - LANES, min_length, counts)


@kernel
def count_next_bytes_batch(
    shards: Array, batch: bytes, stops: Array, min_length: int, counts: Array
) -> None:
    start = LANES
    for i in range(len(stops)):
        _fill_next_byte_counts(
            shards, get_buffer_address(batch) + stops[i], stops[i] - start, min_length, counts[i]
        )
        start = stops[i]


@kernel
def fill_longest_suffix_ranges(shards: Array, batch: bytes, stops: Array, ranges: Array) -> None:
    """Fill `ranges[query, shard]` with (length, lo, hi) of the longest suffix that occurs."""
    start = LANES
    for i in range(len(stops)):
        for shard_index in range(len(shards)):
            lcp, row = locate_longest_suffix(
                shards[shard_index], get_buffer_address(batch) + stops[i], stops[i] - start
            )
            lo, hi = widen_range_to_suffix(shards[shard_index], row, row + 1, lcp)
            ranges[i, shard_index, 0], ranges[i, shard_index, 1], ranges[i, shard_index, 2] = (
                lcp,
                lo,
                hi,
            )
        start = stops[i]
