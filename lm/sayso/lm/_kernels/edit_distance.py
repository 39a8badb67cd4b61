"""Finds strings within an edit distance of a query by traversing the index as a trie.

The traversal keeps one band of the Levenshtein matrix for each depth, and prunes a branch when
every cell exceeds its limit. A forward step is an LF step; a backward step narrows the range by one
preceding byte.
"""

from sayso.lm._kernels.intrinsics import max_int, min_int
from sayso.lm._kernels.jit import Array, ShardDescriptor, kernel, subkernel
from sayso.lm._kernels.next_byte import add_next_byte_counts, extend_range_by_byte
from sayso.lm._kernels.ranges import widen_range_to_suffix
from sayso.lm._kernels.text import get_symbol, get_text_offset
from sayso.lm._layout import BOUNDARY

UNREACHABLE = 1 << 20


@subkernel
def _fill_band_and_test_limits(
    bands: Array, depth: int, byte: int, query: Array, edit_limits: Array
) -> bool:
    """Compute `bands[depth]` for `byte`, and return whether any cell is within its limit.

    Cell k is the cost of matching depth + k − radius query bytes.
    """
    radius, is_viable = bands.shape[1] // 2, False
    for k in range(bands.shape[1]):
        consumed, cost = depth + k - radius, UNREACHABLE
        if 0 <= consumed <= len(query):
            if k + 1 < bands.shape[1]:
                cost = bands[depth - 1, k + 1] + 1
            if consumed:
                cost = min_int(cost, bands[depth - 1, k] + (query[consumed - 1] != byte))
            if k:
                cost = min_int(cost, bands[depth, k - 1] + 1)
            if cost > edit_limits[consumed]:
                cost = UNREACHABLE
        bands[depth, k] = cost
        is_viable |= cost < UNREACHABLE
    return is_viable


@subkernel
def _mark_candidate_bytes(
    shard: ShardDescriptor,
    lo: int,
    hi: int,
    bands: Array,
    depth: int,
    query: Array,
    edit_limits: Array,
    candidates: Array,
) -> None:
    """Mark every next byte of [lo, hi), or only the query's bytes if no edit remains."""
    for byte in range(256):
        candidates[byte] = 0
    if _fill_band_and_test_limits(bands, depth + 1, BOUNDARY, query, edit_limits):
        add_next_byte_counts(shard, lo, hi, candidates)
        return
    for k in range(bands.shape[1]):
        consumed = depth + k - bands.shape[1] // 2
        if bands[depth, k] < UNREACHABLE and consumed < len(query):
            candidates[query[consumed]] = 1


@kernel
def find_approximate_matches(
    shards: Array,
    shard_index: int,
    query: Array,
    edit_limits: Array,
    forwards: bool,
    bands: Array,
    path: Array,
    candidates: Array,
    matches: Array,
) -> int:
    """Write (end offset, length, count) rows to `matches`, and return the number of matches.

    The result may exceed `len(matches)`. `query` is reversed for a backward traversal.
    `edit_limits[i]` caps the edits in its first i bytes. The caller initialises `bands[0]`.
    """
    shard, radius = shards[shard_index], bands.shape[1] // 2
    depth = match_count = 0
    path[0, 0], path[0, 1], path[0, 2] = 0, shard.row_count, -1
    while depth >= 0:
        lo, hi, cursor = path[depth, 0], path[depth, 1], path[depth, 2]
        if cursor < 0:
            k = len(query) - depth + radius
            if 0 <= k <= 2 * radius and bands[depth, k] < UNREACHABLE and depth:
                if match_count < len(matches):
                    matches[match_count, 0], matches[match_count, 1] = (
                        get_text_offset(shard, lo),
                        depth,
                    )
                    matches[match_count, 2] = hi - lo
                match_count += 1
            cursor = 0 if forwards else lo
            if forwards:
                _mark_candidate_bytes(
                    shard, lo, hi, bands, depth, query, edit_limits, candidates[depth]
                )
        start = stop = 0
        while start >= stop and cursor < (BOUNDARY if forwards else hi):
            if forwards:
                byte, cursor = cursor, cursor + 1
                if candidates[depth, byte] > 0 and _fill_band_and_test_limits(
                    bands, depth + 1, byte, query, edit_limits
                ):
                    start, stop = extend_range_by_byte(shard, lo, hi, byte)
            else:
                length, row = depth + 1, cursor
                byte = get_symbol(shard, get_text_offset(shard, row) - length)
                cursor = max_int(widen_range_to_suffix(shard, row, row + 1, length)[1], row + 1)
                if byte != BOUNDARY and _fill_band_and_test_limits(
                    bands, depth + 1, byte, query, edit_limits
                ):
                    start, stop = row, cursor
        path[depth, 2] = cursor
        if start < stop:
            depth += 1
            path[depth, 0], path[depth, 1], path[depth, 2] = start, stop, -1
        else:
            depth -= 1
    return match_count
