"""Reads a shard's text and compares it backwards from an offset."""

from sayso.lm._kernels.intrinsics import (
    compare_equal,
    compare_unequal,
    count_leading_zeros,
    get_safe_address,
    keep_low_bits,
    load8,
    load32,
    min_int,
)
from sayso.lm._kernels.jit import ShardDescriptor, subkernel
from sayso.lm._layout import BOUNDARY, LANES


@subkernel
def count_entries_below(shard: ShardDescriptor, section: int, value: int) -> int:
    """Count the entries less than `value` in `section`, which is `starts` or `end_rows`."""
    lo, size = 0, shard.document_count
    while size > 1:
        half = size >> 1
        lo += half * (load32(get_safe_address(shard, section + 4 * (lo + half - 1))) < value)
        size -= half
    return lo + (load32(get_safe_address(shard, section + 4 * lo)) < value)


@subkernel
def get_text_offset(shard: ShardDescriptor, row: int) -> int:
    return load32(get_safe_address(shard, shard.positions + 4 * row))


@subkernel
def get_symbol(shard: ShardDescriptor, offset: int) -> int:
    """Return the text's byte at `offset`, or BOUNDARY between documents."""
    byte = load8(get_safe_address(shard, shard.text + offset))
    if byte != shard.separator:
        return byte
    if shard.is_separator_ambiguous:
        document = count_entries_below(shard, shard.starts, offset + 1)
        if load32(get_safe_address(shard, shard.starts + 4 * document)) != offset + 1:
            return byte
    return BOUNDARY


@subkernel
def measure_query_common_suffix(
    shard: ShardDescriptor, offset: int, query_end: int, limit: int
) -> int:
    """Count equal bytes before `offset` and `query_end`, up to `limit` or a document boundary.

    The query must have LANES padding bytes in front.
    """
    length = 0
    while length < limit:
        address = get_safe_address(shard, shard.text + offset - length - LANES)
        unequal = compare_unequal(address, query_end - length - LANES)
        stop_mask = unequal | compare_equal(address, shard.separator)
        while stop_mask:
            run_length = count_leading_zeros(stop_mask)
            if (
                run_length == count_leading_zeros(unequal)
                or get_symbol(shard, offset - length - run_length - 1) == BOUNDARY
            ):
                return min_int(length + run_length, limit)
            stop_mask = keep_low_bits(stop_mask, LANES - 1 - run_length)
        length += LANES
    return limit


@subkernel
def measure_text_common_suffix(shard: ShardDescriptor, left: int, right: int, limit: int) -> int:
    """Count equal symbols before `left` and `right`, up to `limit`. Boundaries are equal."""
    limit = min_int(limit, min_int(left, right))
    length = 0
    while length < limit:
        address = get_safe_address(shard, shard.text + left - length - LANES)
        stop_mask = compare_unequal(
            address, get_safe_address(shard, shard.text + right - length - LANES)
        )
        if shard.is_separator_ambiguous:
            stop_mask |= compare_equal(address, shard.separator)
        while stop_mask:
            run_length = count_leading_zeros(stop_mask)
            distance = length + run_length + 1
            if distance > limit or get_symbol(shard, left - distance) != get_symbol(
                shard, right - distance
            ):
                return min_int(distance - 1, limit)
            stop_mask = keep_low_bits(stop_mask, LANES - 1 - run_length)
        length += LANES
    return limit
