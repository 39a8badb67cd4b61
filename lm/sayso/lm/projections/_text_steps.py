"""The text transformations that normal forms and augmentations share."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

NORMALISATION_STEPS: dict[str, Callable[[str], str]] = {
    "lowercase": str.lower,
    "casefold": str.casefold,
    "whitespace": partial(re.compile(r"[^\S ]\s*| \s+").sub, " "),
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfd": partial(unicodedata.normalize, "NFD"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    "nfkd": partial(unicodedata.normalize, "NFKD"),
}


def apply_text_steps(data: bytes, steps: Iterable[Callable[[str], str]]) -> bytes:
    """Apply `steps` to `data` decoded as UTF-8. Invalid bytes pass through unchanged."""
    text = data.decode("utf-8", "surrogateescape")
    for step in steps:
        text = step(text)
    return text.encode("utf-8", "surrogateescape")
