"""Builds shards from a stream of documents under a memory cap."""

import os
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sayso.lm import _layout
from sayso.lm._index.shard import Shard
from sayso.lm._index.suffix_sort import fill_suffix_array
from sayso.lm._kernels.construction import fill_row_sections
from sayso.lm._layout import COARSE_ROWS, FINE_ROWS, LANES, Header
from sayso.lm.errors import InfinigramError

# Peak build memory in bytes, per text byte and per document. A text byte usually costs 8; a corpus
# with all 256 byte values needs a second suffix array.
_BYTE_COST = 15
_DOCUMENT_COST = 160
_CHUNK_BYTES = 1 << 14
_MIN_PARTITION_ROWS = 1 << 18
_MAX_THREADS = 8


def estimate_build_memory(document_count: int, text_bytes: int, stored_bytes: int) -> int:
    return _DOCUMENT_COST * document_count + _BYTE_COST * text_bytes + 3 * stored_bytes


def estimate_shard_memory(shard: Shard) -> int:
    header = shard.header
    text_bytes = header.row_count - header.document_count
    return estimate_build_memory(
        header.document_count, text_bytes, header.name_bytes + header.original_bytes
    )


def resolve_memory_cap(memory: int | None) -> int:
    """Return `memory`, or half of physical memory, limited to the cost of the largest shard."""
    if memory is None:
        import psutil

        memory = psutil.virtual_memory().total // 2
    return min(memory, _BYTE_COST * _layout.MAX_ROWS)


class _ShardBuilder:
    """Accumulates the documents of one shard in packed buffers."""

    def __init__(self) -> None:
        self.text, self.starts = bytearray(1), array("q", [1])
        self.names, self.name_starts = bytearray(), array("q", [0])
        self.originals, self.original_starts = bytearray(), array("q", [0])

    def add_document(self, name: bytes, text: bytes, original: bytes) -> None:
        self.text += text
        self.text.append(0)
        self.starts.append(len(self.text))
        self.names += name
        self.name_starts.append(len(self.names))
        self.originals += original
        self.original_starts.append(len(self.originals))

    def build_shard(self) -> Shard:
        """Return the finished shard. The builder cannot be used afterwards."""
        shard = self._move_buffers_to_shard()
        fill_suffix_array(shard)
        _fill_derived_sections(shard)
        shard.data.flags.writeable = False
        return shard

    def _move_buffers_to_shard(self) -> Shard:
        separator, is_ambiguous = _choose_separator(self.text)
        row_count, document_count = len(self.text) - 1, len(self.starts) - 1
        header = Header(
            row_count, document_count, separator, is_ambiguous, len(self.names), len(self.originals)
        )
        size = _layout.compute_sections(header)["padding"].stop
        buffer = np.zeros(size + LANES, np.uint8)
        data = buffer[-buffer.ctypes.data % LANES :][:size]
        data[: 8 * len(header)].view("<i8")[:] = header
        shard = Shard(data)
        for section in ("text", "starts", "names", "name_starts", "originals", "original_starts"):
            packed = getattr(self, section)
            if len(shard[section]):
                shard[section][:] = np.asarray(packed)
            del packed[:]
        shard["text"][shard.starts - 1] = separator
        return shard


def build_shards(
    documents: Iterable[tuple[str, bytes]],
    normalise: Callable[[bytes], bytes] | None,
    memory_cap: int,
) -> Iterator[Shard]:
    """Yield shards of `documents` in order, each built with at most `memory_cap` bytes."""
    builder, used_bytes = _ShardBuilder(), 0
    for number, (name, raw_text) in enumerate(documents):
        text, original = (normalise(raw_text), raw_text) if normalise else (raw_text, b"")
        encoded_name = name.encode("utf-8", "replace")
        required_bytes = estimate_build_memory(1, len(text), len(encoded_name) + len(original))
        if required_bytes > memory_cap:
            raise InfinigramError(
                f"{name or f'document {number}'} needs {required_bytes:,} bytes of "
                f"memory to index, and the cap is {memory_cap:,}: raise it, or split the document"
            )
        if used_bytes + required_bytes > memory_cap:
            yield builder.build_shard()
            builder, used_bytes = _ShardBuilder(), 0
        builder.add_document(encoded_name, text, original)
        used_bytes += required_bytes
    if used_bytes:
        yield builder.build_shard()


def _choose_separator(text: bytearray) -> tuple[int, bool]:
    """Return the byte that encodes boundaries, and whether `text` also contains it."""
    for byte in range(255, 0, -1):
        if byte not in text:
            return byte, False
    data = np.frombuffer(text, np.uint8)
    chunks = (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))
    return int(np.argmin(sum(np.bincount(chunk, minlength=256) for chunk in chunks))), True


def _fill_row_sections_in_parallel(shard: Shard) -> None:
    """Run `fill_row_sections` on one block-aligned partition per core. It is memory-bound."""
    row_count = shard.header.row_count
    thread_count = min(os.cpu_count() or 1, _MAX_THREADS, 1 + row_count // _MIN_PARTITION_ROWS)
    step = FINE_ROWS * (1 + row_count // FINE_ROWS // thread_count)
    bwt, lcp, fine = shard["bwt"], shard["lcp"], shard["fine_ranks"]
    descriptor, keys = shard.descriptor, shard["keys"].view(np.int64)

    starts, end_rows_by_start = range(0, row_count, step), {}

    def fill_partition(start: int) -> None:
        end_rows, stop = np.empty_like(shard["end_rows"]), min(start + step, row_count)
        end_row_count = fill_row_sections(descriptor, start, stop, bwt, lcp, end_rows, keys, fine)
        end_rows_by_start[start] = end_rows[:end_row_count]

    # ThreadPoolExecutor rejects work from a thread that outlives the main thread.
    threads = [threading.Thread(target=fill_partition, args=(start,)) for start in starts[1:]]
    for thread in threads:
        thread.start()
    fill_partition(0)
    for thread in threads:
        thread.join()
    end_rows = np.concatenate([end_rows_by_start[start] for start in starts])
    shard["end_rows"][: len(end_rows)] = end_rows


def _fill_derived_sections(shard: Shard) -> None:
    row_count, separator = shard.header.row_count, shard.header.separator
    _fill_row_sections_in_parallel(shard)
    shard["sampled_keys"][:] = shard["keys"][::LANES]

    # Count the zero padding of `bwt` too, so that a rank can be computed back from any checkpoint.
    fine, coarse = shard["fine_ranks"].reshape(-1, 256), shard["coarse_ranks"].reshape(-1, 256)
    fine[-1, 0] += FINE_ROWS - row_count % FINE_ROWS
    totals, step = np.zeros(256, np.int64), COARSE_ROWS // FINE_ROWS
    for start in range(0, len(fine), step):
        cumulative = totals + np.cumsum(fine[start : start + step], axis=0, dtype=np.int64)
        coarse[start // step], totals = cumulative[0], cumulative[-1].copy()
        fine[start : start + step] = cumulative - cumulative[0]
    totals[0] -= FINE_ROWS - row_count % FINE_ROWS
    shard["first_rows"][:] = np.cumsum(totals) - totals
    shard["first_rows"][separator] += len(shard)

    lcp, start = shard["lcp"], 0
    for level, size in enumerate(_layout.compute_lcp_tree_sizes(row_count)):
        shard["lcp_offsets"][level] = start
        minima = lcp[start : start + size].reshape(-1, LANES).min(axis=1)
        start += size
        if start < len(lcp):
            lcp[start : start + len(minima)] = minima
