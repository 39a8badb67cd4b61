"""Back-off chains: the suffixes of a context that differ in count, longest first."""

from sayso.lm._kernels.intrinsics import (
    get_buffer_address,
    get_safe_address,
    load8,
    max_int,
    min_int,
)
from sayso.lm._kernels.jit import Array, ShardDescriptor, kernel, subkernel
from sayso.lm._kernels.next_byte import add_next_byte_counts, count_document_end_rows
from sayso.lm._kernels.ranges import find_range_start, find_range_stop, locate_longest_suffix
from sayso.lm._kernels.text import get_symbol, get_text_offset
from sayso.lm._layout import BOUNDARY, LANES, MAX_LCP

MAX_DEPTH = MAX_LCP - 1  # continuation counts need the LCP of one more byte
_MEMO_MIN_ROWS = 256

# Columns of a level: suffix length, sum of next-byte counts, number of counts equal to 1, equal to
# 2 and above 2, and the count of the text's actual next byte.
DEPTH, TOTAL, N1, N2, N3_PLUS, COUNT = range(6)


@subkernel
def _count_and_mark_unseen_bytes(
    shard: ShardDescriptor, lo: int, hi: int, seen: Array, buffer: Array, counts: Array
) -> None:
    """Add 1 to `counts` for each next byte of [lo, hi) not in the bitset `seen`, and add it."""
    if hi - lo <= 32 and not count_document_end_rows(shard, lo, hi):
        for row in range(lo, hi):
            byte = load8(get_safe_address(shard, shard.bwt + row))
            counts[byte] += ~seen[byte >> 6] >> (byte & 63) & 1
            seen[byte >> 6] |= 1 << (byte & 63)
        return
    for byte in range(256):
        buffer[byte] = 0
    add_next_byte_counts(shard, lo, hi, buffer)
    for word in range(4):
        seen_bits, present_bits = seen[word], 0
        for bit in range(64):
            is_present = int(buffer[64 * word + bit] > 0)
            counts[64 * word + bit] += is_present & ~seen_bits >> bit
            present_bits |= is_present << bit
        seen[word] = seen_bits | present_bits


@subkernel
def _add_continuation_counts(
    shards: Array, ranges: Array, depth: int, seen: Array, buffer: Array, counts: Array
) -> None:
    """Add, for each next byte, the number of distinct symbols that precede suffix + byte."""
    for preceding in range(BOUNDARY + 1):
        for word in range(4):
            seen[preceding, word] = 0
    for shard_index in range(len(shards)):
        shard, row, preceding = shards[shard_index], ranges[shard_index, 1], 0
        while ranges[shard_index, 0] >= depth and row < ranges[shard_index, 2]:
            stop = max_int(find_range_stop(shard, row + 1, depth + 1), row + 1)
            if len(shards) > 1:
                preceding = get_symbol(shard, get_text_offset(shard, row) - depth - 1)
            else:  # one shard needs only distinct ids, which avoids reading the text
                preceding = (preceding + 1) % (BOUNDARY + 1)
            _count_and_mark_unseen_bytes(shard, row, stop, seen[preceding], buffer, counts)
            row = stop


@subkernel
def _widen_to_shorter_suffix(shards: Array, ranges: Array, depth: int) -> int:
    """Widen `ranges` to the longest more frequent suffix below `depth`, and return its length."""
    next_depth = 0
    for shard_index in range(len(shards)):
        shard, length = shards[shard_index], ranges[shard_index, 0]
        if length >= depth:
            start_lcp = load8(get_safe_address(shard, shard.lcp + ranges[shard_index, 1]))
            length = max_int(
                start_lcp, load8(get_safe_address(shard, shard.lcp + ranges[shard_index, 2]))
            )
        next_depth = max_int(next_depth, min_int(length, depth - 1))
    for shard_index in range(len(shards)):
        if ranges[shard_index, 0] >= next_depth:
            shard = shards[shard_index]
            ranges[shard_index, 1] = (
                find_range_start(shard, ranges[shard_index, 1], next_depth) if next_depth else 0
            )
            ranges[shard_index, 2] = (
                find_range_stop(shard, ranges[shard_index, 2], next_depth)
                if next_depth
                else shard.row_count
            )
    return next_depth


@subkernel
def _compute_memo_key(ranges: Array, depth: int) -> int:
    """Return a unique key for the suffix, or 0 if it has at most _MEMO_MIN_ROWS rows per shard."""
    for shard_index in range(len(ranges)):
        if (
            ranges[shard_index, 0] >= depth
            and ranges[shard_index, 2] - ranges[shard_index, 1] > _MEMO_MIN_ROWS
        ):
            return int(((shard_index + 1) << 32 | ranges[shard_index, 1]) << 8 | depth)
    return 0


@kernel
def fill_backoff_chains(
    shards: Array,
    text: bytes,
    start: int,
    uses_continuation_counts: bool,
    scratch: tuple[Array, Array, Array, Array, Array],
    starts: Array,
    levels: Array,
    counts: Array,
) -> tuple[int, int]:
    """Write the chain before each byte of `text` from `start`, until `starts` or `levels` is full.

    Returns the numbers of chains and levels written. `counts` keeps the last chain's 256 counts for
    each level. With `uses_continuation_counts`, all levels but the first use those counts.
    """
    ranges, seen, buffer, memo_keys, memo = scratch
    chain_count = level_count = 0
    while chain_count < len(starts) and level_count + MAX_DEPTH < len(levels):
        end = get_buffer_address(text) + LANES + start + chain_count
        for shard_index in range(len(shards)):
            length, row = locate_longest_suffix(
                shards[shard_index], end, min_int(start + chain_count, MAX_DEPTH)
            )
            ranges[shard_index, 0], ranges[shard_index, 1], ranges[shard_index, 2] = (
                length,
                row,
                row + 1,
            )
        starts[chain_count] = level_count
        depth = 0
        for shard_index in range(len(shards)):
            depth = max_int(depth, ranges[shard_index, 0])
        depth += 1
        while depth:
            depth = _widen_to_shorter_suffix(shards, ranges, depth)
            level_counts = counts[level_count - starts[chain_count]]
            for byte in range(256):
                level_counts[byte] = 0
            if uses_continuation_counts and level_count > starts[chain_count]:
                key = _compute_memo_key(ranges, depth)
                slot = (key * 0x2545F4914F6CDD1D >> 40) % len(memo_keys)
                if key and memo_keys[slot] == key:
                    for byte in range(256):
                        level_counts[byte] = memo[slot, byte]
                else:
                    _add_continuation_counts(shards, ranges, depth, seen, buffer, level_counts)
                    if key:
                        memo_keys[slot] = key
                        for byte in range(256):
                            memo[slot, byte] = level_counts[byte]
            else:
                for shard_index in range(len(shards)):
                    if ranges[shard_index, 0] >= depth:
                        add_next_byte_counts(
                            shards[shard_index],
                            ranges[shard_index, 1],
                            ranges[shard_index, 2],
                            level_counts,
                        )
            total = n1 = n2 = n3_plus = 0
            for byte in range(256):
                total += level_counts[byte]
                n1 += level_counts[byte] == 1
                n2 += level_counts[byte] == 2
                n3_plus += level_counts[byte] > 2
            if total or depth == 0:
                level = levels[level_count]
                level[DEPTH], level[TOTAL], level[COUNT] = depth, total, level_counts[load8(end)]
                level[N1], level[N2], level[N3_PLUS] = n1, n2, n3_plus
                level_count += 1
        chain_count += 1
    return chain_count, level_count
