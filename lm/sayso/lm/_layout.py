"""The index format: file names, and the sections of a shard.

A shard's text is its documents with a separator before, between and after them. Each text position
is a *row*. Rows are sorted by their preceding bytes, read backwards, so the occurrences of a string
are one row range, and those of a shorter suffix are a wider range.
"""

from typing import NamedTuple

import numpy as np

MANIFEST_FILENAME = "infinigram.json"
LOCK_FILENAME = "infinigram.lock"

LANES = 64  # bytes that a kernel reads at once; also the fan-out of the tree over `lcp`
MAX_LCP = 255  # `lcp` saturates here, and longer values are read from the text
KEY_ROWS = 16
FINE_ROWS = 1 << 10
COARSE_ROWS = 1 << 16
TREE_LEVELS = 6
MAX_ROWS = 2_000_000_000  # divsufsort uses int32, and escaping lengthens the text
BOUNDARY = 256  # the symbol for a document boundary, beside the 256 byte values


class Header(NamedTuple):
    """The first bytes of a shard, which determine the offsets of all sections."""

    row_count: int
    document_count: int
    separator: int  # the byte that encodes a boundary: the rarest in the documents
    is_separator_ambiguous: int  # 1 if documents also contain `separator`
    name_bytes: int
    original_bytes: int


def compute_lcp_tree_sizes(row_count: int) -> list[int]:
    """Return the size of each level of the LCP minimum tree. Each ends in at least one zero."""
    sizes = []
    for _ in range(TREE_LEVELS):
        row_count = row_count // LANES + 1
        sizes.append(row_count * LANES)
    return sizes


def _get_section_shapes(header: Header) -> dict[str, tuple[str, int]]:
    row_count, document_count = header.row_count, header.document_count
    checkpoint_count = row_count // FINE_ROWS + 2
    return {
        "header": ("<i8", len(header)),
        "text": ("u1", row_count + 1),
        "starts": ("<u4", document_count + 1),  # each document's text offset
        "positions": ("<u4", row_count),  # each row's text offset: the suffix array
        "bwt": ("u1", checkpoint_count * FINE_ROWS),  # each row's next byte: the BWT
        "end_rows": ("<u4", document_count),  # the rows that end a document
        "first_rows": ("<u4", 256),  # the first row that ends in each byte
        "coarse_ranks": ("<u4", (row_count // COARSE_ROWS + 2) * 256),  # cumulative `bwt` counts
        "fine_ranks": ("<u2", checkpoint_count * 256),  # the same, since the last coarse count
        "lcp": ("u1", sum(compute_lcp_tree_sizes(row_count))),  # LCP with the previous row
        "lcp_offsets": ("<i8", TREE_LEVELS),  # each tree level's offset in `lcp`
        "keys": ("<u8", -(-row_count // KEY_ROWS)),  # the last 8 bytes of every 16th row
        "sampled_keys": ("<u8", -(-row_count // (KEY_ROWS * LANES))),  # every 64th key
        "name_starts": ("<i8", document_count + 1),
        "names": ("u1", header.name_bytes),
        "original_starts": ("<i8", document_count + 1 if header.original_bytes else 0),
        "originals": ("u1", header.original_bytes),  # the documents before normalisation
        "padding": ("u1", LANES),
    }


class Section(NamedTuple):
    start: int
    stop: int
    dtype: str


def compute_sections(header: Header) -> dict[str, Section]:
    """Return each section's byte range, aligned to cache lines. The last ends the shard."""
    sections, start = {}, 0
    for name, (dtype, length) in _get_section_shapes(header).items():
        sections[name] = Section(start, start + length * int(dtype[-1]), dtype)
        start = -(-sections[name].stop // LANES) * LANES
    return sections


# A kernel's view of a shard: its address, header and section offsets. Reads are clamped to the
# offset of `padding`, so corrupt content cannot cause an out-of-bounds read.
DESCRIPTOR = np.dtype(
    [
        (name, np.int64)
        for name in ("address", *Header._fields, *_get_section_shapes(Header(0, 0, 0, 0, 0, 0)))
    ],
    align=True,
)
