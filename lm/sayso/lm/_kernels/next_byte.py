"""Next-byte counts and LF steps for a row range [lo, hi)."""

from sayso.lm._kernels.intrinsics import (
    compare_equal,
    get_safe_address,
    keep_low_bits,
    load8,
    load16,
    load32,
    min_int,
    popcount,
)
from sayso.lm._kernels.jit import Array, ShardDescriptor, subkernel
from sayso.lm._kernels.ranges import measure_more_frequent_suffix, widen_range_to_suffix
from sayso.lm._kernels.text import count_entries_below
from sayso.lm._layout import COARSE_ROWS, FINE_ROWS, LANES


@subkernel
def _count_byte_in_rows(shard: ShardDescriptor, lo: int, hi: int, byte: int) -> int:
    """Count `byte` in `bwt[lo:hi]` by a linear scan."""
    count = 0
    while lo < hi:
        count += popcount(
            keep_low_bits(compare_equal(get_safe_address(shard, shard.bwt + lo), byte), hi - lo)
        )
        lo += LANES
    return count


@subkernel
def count_document_end_rows(shard: ShardDescriptor, lo: int, hi: int) -> int:
    """Count the rows in [lo, hi) that end a document, and so have no next byte."""
    if hi - lo <= 4 * LANES:
        count = _count_byte_in_rows(shard, lo, hi, shard.separator)
        if count == 0 or not shard.is_separator_ambiguous:
            return count
    return count_entries_below(shard, shard.end_rows, hi) - count_entries_below(
        shard, shard.end_rows, lo
    )


@subkernel
def find_suffix_with_next_byte(
    shard: ShardDescriptor, lo: int, hi: int, length: int
) -> tuple[int, int, int]:
    """Return (lo, hi, length) of the longest suffix of the range's string that has a next byte."""
    while length and count_document_end_rows(shard, lo, hi) == hi - lo:
        length = measure_more_frequent_suffix(shard, lo, hi, length)
        lo, hi = widen_range_to_suffix(shard, lo, hi, length)
    return lo, hi, length


@subkernel
def _round_to_checkpoint(row: int) -> int:
    return (row + FINE_ROWS // 2) // FINE_ROWS * FINE_ROWS


@subkernel
def _get_rank_offsets(shard: ShardDescriptor, checkpoint: int) -> tuple[int, int]:
    return (
        shard.coarse_ranks + checkpoint // COARSE_ROWS * 1024,
        shard.fine_ranks + checkpoint // FINE_ROWS * 512,
    )


@subkernel
def _count_byte_before_row(shard: ShardDescriptor, row: int, byte: int) -> int:
    """Count the rows before `row` whose next byte is `byte`."""
    checkpoint = _round_to_checkpoint(row)
    coarse, fine = _get_rank_offsets(shard, checkpoint)
    count = load32(get_safe_address(shard, coarse + 4 * byte)) + load16(
        get_safe_address(shard, fine + 2 * byte)
    )
    count += _count_byte_in_rows(shard, checkpoint, row, byte) - _count_byte_in_rows(
        shard, row, checkpoint, byte
    )
    return count - count_document_end_rows(shard, 0, row) if byte == shard.separator else count


@subkernel
def extend_range_by_byte(shard: ShardDescriptor, lo: int, hi: int, byte: int) -> tuple[int, int]:
    """Return the range, possibly empty, of the range's string plus `byte` (the LF step)."""
    first = load32(get_safe_address(shard, shard.first_rows + 4 * byte))
    if hi - lo > FINE_ROWS // 2 or byte == shard.separator:
        start = first + _count_byte_before_row(shard, lo, byte)
        return start, min_int(first + _count_byte_before_row(shard, hi, byte), shard.row_count)
    count = _count_byte_in_rows(shard, lo, hi, byte)
    start = first + _count_byte_before_row(shard, lo, byte) if count else 0
    return start, min_int(start + count, shard.row_count)


@subkernel
def _add_byte_counts_in_rows(
    shard: ShardDescriptor, lo: int, hi: int, sign: int, counts: Array
) -> None:
    # The BWT has long runs, so iterate over a block's distinct values, not its bytes.
    while lo < hi:
        block = get_safe_address(shard, shard.bwt + lo)
        remaining = keep_low_bits(-1, hi - lo)
        while remaining:
            byte = load8(block + popcount(~remaining & (remaining - 1)))
            equal_mask = compare_equal(block, byte) & remaining
            counts[byte] += sign * popcount(equal_mask)
            remaining ^= equal_mask
        lo += LANES


@subkernel
def _add_byte_counts_before_row(shard: ShardDescriptor, row: int, sign: int, counts: Array) -> None:
    checkpoint = _round_to_checkpoint(row)
    coarse, fine = _get_rank_offsets(shard, checkpoint)
    if checkpoint >= 0 and fine + 512 <= shard.padding and coarse + 1024 <= shard.padding:
        coarse, fine = get_safe_address(shard, coarse), get_safe_address(shard, fine)
        for byte in range(256):
            counts[byte] += sign * (load32(coarse + 4 * byte) + load16(fine + 2 * byte))
    _add_byte_counts_in_rows(shard, checkpoint, row, sign, counts)
    _add_byte_counts_in_rows(shard, row, checkpoint, -sign, counts)


@subkernel
def add_next_byte_counts(shard: ShardDescriptor, lo: int, hi: int, counts: Array) -> None:
    """Add the next-byte histogram of [lo, hi) to the 256 `counts`."""
    if hi - lo > FINE_ROWS:
        _add_byte_counts_before_row(shard, hi, 1, counts)
        _add_byte_counts_before_row(shard, lo, -1, counts)
    else:
        _add_byte_counts_in_rows(shard, lo, hi, 1, counts)
    counts[shard.separator] -= count_document_end_rows(shard, lo, hi)
