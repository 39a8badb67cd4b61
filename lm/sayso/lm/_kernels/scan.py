"""Finds the longest match at every byte of a text, with one LF step per byte."""

from sayso.lm._kernels.intrinsics import get_buffer_address, load8, max_int, min_int
from sayso.lm._kernels.jit import Array, ShardDescriptor, kernel, subkernel
from sayso.lm._kernels.next_byte import (
    count_document_end_rows,
    extend_range_by_byte,
    find_suffix_with_next_byte,
)
from sayso.lm._kernels.ranges import (
    locate_longest_suffix,
    measure_more_frequent_suffix,
    widen_range_to_suffix,
)
from sayso.lm._layout import LANES, MAX_LCP

# Rows of `scores`. They correspond to the fields of `Scores`.
CONTEXT, TOTAL, COUNT, MATCH = range(4)


@subkernel
def _find_match_after_miss(
    shard: ShardDescriptor, lo: int, hi: int, length: int, end: int
) -> tuple[int, int, int]:
    """Return (lo, hi, length) of the longest match that ends at `end`, at most `length` bytes."""
    if length > MAX_LCP:
        length, row = locate_longest_suffix(shard, end, length)
        lo, hi = widen_range_to_suffix(shard, row, row + 1, length)
        return lo, hi, length
    while length:
        length = measure_more_frequent_suffix(shard, lo, hi, length)
        lo, hi = widen_range_to_suffix(shard, lo, hi, length)
        start, stop = extend_range_by_byte(shard, lo, hi, load8(end - 1))
        if start < stop:
            return start, stop, length + 1
    return 0, shard.row_count, 0


@kernel
def fill_byte_scores(shards: Array, text: bytes, max_context_length: int, scores: Array) -> None:
    """Fill the zero-initialised `scores`, using contexts of at most `max_context_length` bytes."""
    for shard_index in range(len(shards)):
        shard = shards[shard_index]
        lo, hi, length = 0, shard.row_count, 0
        context = total = count = match = 0
        # Backing off from a match over MAX_LCP reads the text. A periodic text repeats that step
        # every period, so memoise the last one.
        memo_key, memo_value = (-1, -1, -1), (0, 0, 0, 0, 0, 0, 0)
        for i in range(len(text) - LANES):
            end = get_buffer_address(text) + LANES + i + 1
            step = (lo, length, load8(end - 1))
            if step[0] == memo_key[0] and step[1] == memo_key[1] and step[2] == memo_key[2]:
                lo, hi, length, context, total, count, match = memo_value
            else:
                lo, hi, context = find_suffix_with_next_byte(shard, lo, hi, length)
                total = hi - lo - count_document_end_rows(shard, lo, hi)
                start, stop = extend_range_by_byte(shard, lo, hi, step[2])
                count = max_int(stop - start, 0)
                if count:
                    lo, hi, match = start, stop, context + 1
                else:
                    lo, hi, match = _find_match_after_miss(shard, lo, hi, context, end)
                length = min_int(match, max_context_length)
                if length < match:
                    lo, hi = widen_range_to_suffix(shard, lo, hi, length)
                if step[1] > MAX_LCP and length <= step[1]:
                    memo_key, memo_value = step, (lo, hi, length, context, total, count, match)
            if context > scores[CONTEXT, i]:
                scores[CONTEXT, i], scores[TOTAL, i], scores[COUNT, i] = context, total, count
            elif context == scores[CONTEXT, i]:
                scores[TOTAL, i] += total
                scores[COUNT, i] += count
            scores[MATCH, i] = max_int(scores[MATCH, i], match)
