"""Finds the row range of a string, and widens it to the range of a shorter suffix."""

from sayso.lm._kernels.intrinsics import (
    compare_less,
    count_leading_zeros,
    count_trailing_zeros,
    get_safe_address,
    keep_low_bits,
    load8,
    load64,
    max_int,
    min_int,
    prefetch,
)
from sayso.lm._kernels.jit import ShardDescriptor, subkernel
from sayso.lm._kernels.text import (
    get_text_offset,
    measure_query_common_suffix,
    measure_text_common_suffix,
)
from sayso.lm._layout import KEY_ROWS, LANES, MAX_LCP, TREE_LEVELS

SIGN = -(1 << 63)  # flipped in keys, so that signed comparison orders them as bytes
_PREFETCH_STEPS = 3


@subkernel
def pack_suffix_key(end: int, length: int) -> int:
    """Pack up to 8 bytes before address `end` into an int64, the last byte most significant."""
    word = load64(end - 8)
    return word ^ keep_low_bits(word, 8 * max_int(8 - length, 0)) ^ SIGN


@subkernel
def _bisect_keys(shard: ShardDescriptor, section: int, lo: int, size: int, key: int) -> int:
    while size > 1:
        half = size >> 1
        lo += half * (load64(get_safe_address(shard, section + 8 * (lo + half - 1))) < key)
        size -= half
    return lo + (load64(get_safe_address(shard, section + 8 * lo)) < key)


@subkernel
def _find_key_lower_bound(shard: ShardDescriptor, key: int) -> int:
    key_count = (shard.row_count + KEY_ROWS - 1) // KEY_ROWS
    sample_index = _bisect_keys(shard, shard.sampled_keys, 0, (key_count + LANES - 1) // LANES, key)
    lo = max_int(sample_index - 1, 0) * LANES
    for line in range(8):
        prefetch(get_safe_address(shard, shard.keys + 8 * lo + LANES * line))
    return _bisect_keys(shard, shard.keys, lo, min_int(LANES, key_count - lo), key)


@subkernel
def find_query_row_bounds(shard: ShardDescriptor, end: int, length: int) -> tuple[int, int]:
    """Return exclusive row bounds on the query's nearest rows, using only the keys."""
    key = pack_suffix_key(end, length)
    below = above = _find_key_lower_bound(shard, key)
    if load64(get_safe_address(shard, shard.keys + 8 * below)) == key:
        above = shard.row_count if key == ~SIGN else _find_key_lower_bound(shard, key + 1)
    return max_int(below - 1, 0) * KEY_ROWS - 1, min_int(above * KEY_ROWS + 1, shard.row_count)


@subkernel
def prefetch_text(shard: ShardDescriptor, row: int) -> None:
    before = shard.text + get_text_offset(shard, row)
    prefetch(get_safe_address(shard, before - 1))
    prefetch(get_safe_address(shard, before - LANES))


@subkernel
def halve_row_range(
    shard: ShardDescriptor, lo: int, hi: int, end: int, length: int
) -> tuple[int, int, int]:
    """Compare the query with the middle row, and return (LCP, lo, hi) for the remaining half."""
    row = (lo + hi) >> 1
    offset = get_text_offset(shard, row)
    lcp = measure_query_common_suffix(shard, offset, end, length)
    if lcp == length:
        return lcp, row, row
    # Equal bytes here mean a boundary against a literal separator byte, which sorts after it.
    if load8(get_safe_address(shard, shard.text + offset - lcp - 1)) <= load8(end - lcp - 1):
        return lcp, row, hi
    return lcp, lo, row


@subkernel
def locate_longest_suffix(shard: ShardDescriptor, end: int, length: int) -> tuple[int, int]:
    """Return (length, one row) of the longest occurring suffix of the query that ends at `end`."""
    lo, hi = find_query_row_bounds(shard, end, length)
    best_lcp = best_row = steps = 0
    while hi - lo > 1:
        # The search is memory-bound, so prefetch every row that the next _PREFETCH_STEPS can visit.
        if steps % _PREFETCH_STEPS == 0:
            prefetch(get_safe_address(shard, shard.lcp + ((lo + hi) >> 1)))
            _prefetch_midpoints(shard, lo, hi)
        row, steps = (lo + hi) >> 1, steps + 1
        lcp, lo, hi = halve_row_range(shard, lo, hi, end, length)
        if lcp > best_lcp:
            best_lcp, best_row = lcp, row
    return best_lcp, best_row


@subkernel
def _prefetch_midpoints(shard: ShardDescriptor, lo: int, hi: int) -> None:
    middle = (lo + hi) >> 1
    left, right = (lo + middle) >> 1, (middle + hi) >> 1
    prefetch_text(shard, middle)
    prefetch_text(shard, left)
    prefetch_text(shard, right)
    prefetch_text(shard, (lo + left) >> 1)
    prefetch_text(shard, (left + middle) >> 1)
    prefetch_text(shard, (middle + right) >> 1)
    prefetch_text(shard, (right + hi) >> 1)


@subkernel
def _mask_lcp_below(shard: ShardDescriptor, level: int, block: int, length: int) -> int:
    start = shard.lcp + load64(get_safe_address(shard, shard.lcp_offsets + 8 * level))
    return compare_less(get_safe_address(shard, start + block * LANES), length)


@subkernel
def find_range_start(shard: ShardDescriptor, row: int, length: int) -> int:
    """Return the last row at or before `row` whose LCP is less than `length`."""
    for level in range(TREE_LEVELS):
        mask = keep_low_bits(_mask_lcp_below(shard, level, row >> 6, length), (row & 63) + 1)
        if mask:
            row = (row | 63) - count_leading_zeros(mask)
            while level:
                level -= 1
                row = (
                    row * LANES
                    + 63
                    - count_leading_zeros(_mask_lcp_below(shard, level, row, length))
                )
            return max_int(row, 0)
        row = (row >> 6) - 1
    return 0


@subkernel
def find_range_stop(shard: ShardDescriptor, row: int, length: int) -> int:
    """Return the first row at or after `row` whose LCP is less than `length`."""
    for level in range(TREE_LEVELS):
        mask = _mask_lcp_below(shard, level, row >> 6, length) >> (row & 63)
        if mask:
            row += count_trailing_zeros(mask)
            while level:
                level -= 1
                row = row * LANES + count_trailing_zeros(_mask_lcp_below(shard, level, row, length))
            return min_int(row, shard.row_count)
        row = (row >> 6) + 1
    return int(shard.row_count)


@subkernel
def _bisect_range_edge(shard: ShardDescriptor, inside: int, outside: int, length: int) -> int:
    """Return the row nearest to `outside` that shares `length` bytes with `inside`."""
    offset = get_text_offset(shard, inside)
    while outside - inside > 1 or inside - outside > 1:
        row = (inside + outside) >> 1
        if measure_text_common_suffix(shard, offset, get_text_offset(shard, row), length) == length:
            inside = row
        else:
            outside = row
    return inside


@subkernel
def widen_range_to_suffix(shard: ShardDescriptor, lo: int, hi: int, length: int) -> tuple[int, int]:
    """Return the range of all rows that share their last `length` bytes with [lo, hi)."""
    if length == 0:
        return 0, shard.row_count
    stored_lcp = min_int(length, MAX_LCP)
    start, stop = find_range_start(shard, lo, stored_lcp), find_range_stop(shard, hi, stored_lcp)
    if length == stored_lcp:
        return start, stop
    start = _bisect_range_edge(shard, lo, start - 1, length)
    return start, _bisect_range_edge(shard, hi - 1, stop, length) + 1


@subkernel
def _measure_suffix_with_previous_row(shard: ShardDescriptor, row: int, limit: int) -> int:
    stored_lcp = load8(get_safe_address(shard, shard.lcp + row))
    if stored_lcp < MAX_LCP:
        return min_int(stored_lcp, limit)
    return measure_text_common_suffix(
        shard, get_text_offset(shard, row - 1), get_text_offset(shard, row), limit
    )


@subkernel
def measure_more_frequent_suffix(shard: ShardDescriptor, lo: int, hi: int, length: int) -> int:
    """Return the length of the longest suffix of the range's string that has a higher count."""
    return max_int(
        _measure_suffix_with_previous_row(shard, lo, length - 1),
        _measure_suffix_with_previous_row(shard, hi, length - 1),
    )
