"""Computes the shard sections that derive from the suffix array."""

from sayso.lm._kernels.intrinsics import get_safe_address, load8, min_int, prefetch
from sayso.lm._kernels.jit import Array, kernel
from sayso.lm._kernels.ranges import pack_suffix_key
from sayso.lm._kernels.text import get_symbol, get_text_offset, measure_text_common_suffix
from sayso.lm._layout import BOUNDARY, FINE_ROWS, KEY_ROWS, MAX_LCP

_PREFETCH_ROWS = 32


@kernel
def fill_row_sections(
    shards: Array,
    start: int,
    stop: int,
    bwt: Array,
    lcp: Array,
    end_rows: Array,
    keys: Array,
    fine_ranks: Array,
) -> int:
    """Fill the output arrays for rows `start` to `stop`, and return the number of `end_rows`.

    `start` must be a multiple of FINE_ROWS. `fine_ranks` receives counts for each block.
    """
    shard = shards[0]
    end_row_count = 0
    previous_offset = get_text_offset(shard, start - 1) if start else 0
    for row in range(start, stop):
        prefetch_offset = shard.text + get_text_offset(shard, row + _PREFETCH_ROWS)
        prefetch(get_safe_address(shard, prefetch_offset))
        prefetch(get_safe_address(shard, prefetch_offset - 64))
        offset = get_text_offset(shard, row)
        byte = load8(get_safe_address(shard, shard.text + offset))
        bwt[row] = byte
        fine_ranks[(row // FINE_ROWS + 1) * 256 + byte] += 1
        lcp[row] = measure_text_common_suffix(shard, previous_offset, offset, MAX_LCP)
        previous_offset = offset
        if byte == shard.separator and get_symbol(shard, offset) == BOUNDARY:
            end_rows[end_row_count] = row
            end_row_count += 1
        if row % KEY_ROWS == 0:
            length = 1
            while length < min_int(offset, 8) and get_symbol(shard, offset - length) != BOUNDARY:
                length += 1
            keys[row // KEY_ROWS] = pack_suffix_key(
                get_safe_address(shard, shard.text + offset), length
            )
    return end_row_count
