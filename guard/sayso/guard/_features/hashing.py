"""Platform-independent 32-bit feature hashing. A scorer stores these keys, not user text."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

KeyArray = NDArray[np.uint32]
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)


def hash_string(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))


def hash_strings(texts: Iterable[str]) -> KeyArray:
    # `hash_string` is inlined for speed: one call has hundreds of features.
    return np.array([zlib.crc32(text.encode("utf-8", "replace")) for text in texts], np.uint32)


def hash_key_pairs(left: KeyArray, right: KeyArray) -> KeyArray:
    """Return one key for each pair in the Cartesian product of `left` and `right`."""
    return ((left * _HASH_MULTIPLIER)[:, None] + right).ravel()


def find_present_key_indices[KeyT: np.unsignedinteger](
    vocabulary: NDArray[KeyT], keys: NDArray[KeyT]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return the indices in sorted `vocabulary` of the `keys` present, and a mask of those keys."""
    if not len(vocabulary):
        return np.zeros(0, np.intp), np.zeros(len(keys), bool)
    indices = vocabulary.searchsorted(keys)
    is_present = vocabulary.take(indices, mode="clip") == keys
    return indices[is_present], is_present
