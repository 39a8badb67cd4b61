"""Builds a shard's suffix array with divsufsort, whose alphabet lacks the boundary symbol."""

import ctypes
import threading

import numpy as np
from numpy.typing import NDArray
from pydivsufsort.dll import libdivsufsort

from sayso.lm._index.shard import Shard

_CHUNK_ROWS = 1 << 13


def fill_suffix_array(shard: Shard) -> None:
    """Fill the `positions` section, using the `bwt` section as scratch space."""
    row_count = shard.header.row_count
    reversed_text = shard["bwt"][:row_count]
    reversed_text[:] = shard["text"][:row_count][::-1]
    suffix_array = shard["positions"].view(np.int32)
    if shard.header.is_separator_ambiguous:
        _fill_suffix_array_escaped(
            reversed_text, shard.header.separator, row_count - shard.starts[:-1], suffix_array
        )
    else:
        _run_divsufsort(reversed_text, suffix_array)
    np.subtract(row_count, suffix_array, out=suffix_array)


def _fill_suffix_array_escaped(
    text: NDArray[np.uint8],
    separator: int,
    boundaries: NDArray[np.int64],
    suffix_array: NDArray[np.int32],
) -> None:
    """Sort with a flag inserted after each separator: 0 for a boundary, 1 for a literal byte.

    The encoding preserves suffix order, so the suffixes that start on a flag can be dropped.
    """
    separator_offsets = np.flatnonzero(text == separator)
    is_byte = np.ones(len(separator_offsets), np.uint8)
    is_byte[np.searchsorted(separator_offsets, boundaries)] = 0
    escaped = np.insert(text, separator_offsets + 1, is_byte)
    flag_offsets = np.append(
        separator_offsets + 1 + np.arange(len(separator_offsets)), len(escaped)
    )
    escaped_array = np.empty(len(escaped), np.int32)
    _run_divsufsort(escaped, escaped_array)
    filled_count = 0
    for start in range(0, len(escaped_array), _CHUNK_ROWS):
        chunk = escaped_array[start : start + _CHUNK_ROWS]
        flag_counts = np.searchsorted(flag_offsets, chunk)
        offsets = (chunk - flag_counts)[flag_offsets[flag_counts] != chunk]
        suffix_array[filled_count : filled_count + len(offsets)] = offsets
        filled_count += len(offsets)


def _run_divsufsort(text: NDArray[np.uint8], suffix_array: NDArray[np.int32]) -> None:
    # Call the C function directly: it writes into `suffix_array`, saving a copy of 4 bytes per row.
    statuses = []

    def call_divsufsort() -> None:
        source, target = (array.ctypes.data_as(ctypes.c_void_p) for array in (text, suffix_array))
        statuses.append(libdivsufsort.divsufsort(source, target, ctypes.c_int32(len(text))))

    # OpenMP workers exit with the thread that started them. Live workers would deadlock the next
    # sort in a forked child. `join` also keeps the sort interruptible by Ctrl-C.
    thread = threading.Thread(target=call_divsufsort, daemon=True)
    thread.start()
    thread.join()
    if statuses != [0]:
        raise MemoryError("divsufsort could not allocate memory")
