"""A self-contained part of an index: consecutive documents and their suffix array."""

from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from sayso.lm._layout import DESCRIPTOR, MAX_ROWS, Header, compute_sections
from sayso.lm.errors import InfinigramError
from sayso.lm.types import Ints

_HEADER_BYTES = 8 * len(Header._fields)


class Shard:
    """A view of a shard's bytes, which may be in memory or mapped from a file."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        if len(data) < _HEADER_BYTES:
            raise InfinigramError("the shard is shorter than its header")
        self.data = data
        self.header = header = Header(*data[:_HEADER_BYTES].view("<i8").tolist())
        is_valid = 0 < header.document_count <= header.row_count <= MAX_ROWS and min(header) >= 0
        if not is_valid or header.separator > 255:
            raise InfinigramError("the shard header is invalid")
        self._sections = compute_sections(header)
        if len(data) != (size := self._sections["padding"].stop):
            raise InfinigramError(f"the shard has {len(data):,} bytes; expected {size:,}")
        offsets = (section.start for section in self._sections.values())
        self.descriptor = np.array([(data.ctypes.data, *header, *offsets)], DESCRIPTOR)

    def __getitem__(self, section: str) -> NDArray[Any]:
        start, stop, dtype = self._sections[section]
        return self.data[start:stop].view(dtype)

    def __len__(self) -> int:
        return self.header.document_count

    @cached_property
    def checksum(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.data.data)

    @cached_property
    def starts(self) -> Ints:
        return self["starts"].astype(np.int64)

    def get_document_name(self, document: int) -> str:
        start, stop = self["name_starts"][document : document + 2]
        return self["names"][start:stop].tobytes().decode("utf-8", "replace")

    def get_indexed_text(self, document: int) -> memoryview:
        """Return the document's indexed bytes, normalised if the index has a normal form."""
        return self["text"][self.starts[document] : self.starts[document + 1] - 1].data

    def get_original_text(self, document: int) -> memoryview:
        """Return the document's bytes before normalisation."""
        if not self.header.original_bytes:
            return self.get_indexed_text(document)
        start, stop = self["original_starts"][document : document + 2]
        return self["originals"][start:stop].data

    def locate_rows(self, lo: int, hi: int) -> tuple[Ints, Ints]:
        """Return the document numbers and offsets of rows [lo, hi), in corpus order."""
        positions = np.sort(self["positions"][lo:hi]).astype(np.int64)
        documents = np.searchsorted(self.starts[1:-1], positions, side="right")
        return documents, positions - self.starts[documents]
