"""Conversion and validation of arguments."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sayso.lm.errors import InfinigramError
from sayso.lm.types import Document, Documents, Floats, Text

MAX_EDIT_DISTANCE = 4


def to_bytes(text: Text) -> bytes:
    """Encode a `str` as UTF-8, or copy a bytes-like object."""
    if isinstance(text, str):
        return text.encode("utf-8", "surrogatepass")
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    raise InfinigramError(f"text must be str or bytes, not {type(text).__name__}")


def iter_named_documents(documents: Documents) -> Iterator[tuple[str, bytes]]:
    """Yield each document's name (empty if unnamed) and bytes. A single text is one document."""
    if isinstance(documents, str | bytes | bytearray | Document):
        documents = [documents]
    for document in documents.items() if isinstance(documents, Mapping) else documents:
        name, text = document if isinstance(document, tuple) else ("", document)
        yield str(name), to_bytes(text)


def find_character_start(data: bytes | memoryview, offset: int) -> int:
    """Return the start of the UTF-8 character that contains `offset`."""
    min_offset = max(offset - 3, 0)
    while min_offset < offset < len(data) and data[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset


def require_at_least(parameter_name: str, value: float, minimum: float) -> None:
    """Raise `InfinigramError` if `value` is less than `minimum`, or NaN."""
    if not value >= minimum:
        raise InfinigramError(f"{parameter_name} must be at least {minimum}, not {value}")


def normalise_weights(weights: Sequence[float] | None, component_count: int) -> Floats:
    """Return `component_count` weights that sum to 1. They are equal if `weights` is None."""
    values = np.ones(component_count) if weights is None else np.asarray(weights, np.float64)
    if values.shape != (component_count,) or not (
        np.all(values >= 0) and 0 < values.sum() < np.inf
    ):
        raise InfinigramError(
            f"expected at least one component, and nonnegative `weights` with a positive sum; "
            f"got {component_count} components and weights {weights}"
        )
    return np.asarray(values / values.sum())


def validate_max_distance(max_distance: int) -> None:
    if max_distance not in range(MAX_EDIT_DISTANCE + 1):
        raise InfinigramError(f"max_distance must be 0 to {MAX_EDIT_DISTANCE}, not {max_distance}")
