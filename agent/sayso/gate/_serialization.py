"""The canonical JSON encoding for stored and hashed values."""

import hashlib
import json
from typing import Any

from pydantic_core import to_jsonable_python

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates with `?`, so that `text` can be encoded as UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def to_json(value: Any) -> str:
    """Encode `value` as compact JSON that both SQLite and PostgreSQL accept."""
    return replace_surrogates(_ENCODER.encode(value))


def compute_digest(*parts: Any) -> str:
    """Return the hex SHA-256 of `parts` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def to_jsonable(value: Any) -> Any:
    """Convert `value` to JSON-compatible data. An unsupported type becomes its `repr`."""
    return to_jsonable_python(value, inf_nan_mode="null", bytes_mode="base64", fallback=repr)
