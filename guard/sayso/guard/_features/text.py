"""Text normalization and tokenization, so that matching ignores case and escaping."""

import re
import unicodedata
from functools import lru_cache

_UNICODE_ESCAPES = re.compile(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")
_SIMPLE_ESCAPES = (("\\n", "\n"), ('\\"', '"'), ("\\'", "'"), ("\\t", "\t"), ("\\/", "/"))
# In scripts written without spaces, each character is one token.
_TOKEN = re.compile(r"[^\W_\u2e80-\ud7ff]+|[\u3040-\ud7ff]")
_SUFFIX = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)\b")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def unescape_text(text: str) -> str:
    """Decode JSON and Python string escapes, and normalize to NFC."""
    for escape, character in _SIMPLE_ESCAPES:
        if "\\" in text:
            text = text.replace(escape, character)
    if "\\" in text:
        text = _UNICODE_ESCAPES.sub(_decode_unicode_escapes, text)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def fold_text(text: str) -> str:
    """Lowercase `text` and convert quotes and spaces to ASCII, preserving offsets."""
    if not text.isascii():
        for character, replacement in ("İi", "’'", "‘'", '“"', '”"', "\xa0 "):
            text = text.replace(character, replacement)
    return text.lower().replace("\n", " ")


def get_unescaped_and_folded(text: str) -> tuple[str, str]:
    """Return both forms, cached because every call in a thread reads the same messages."""
    return _unescape_and_fold_cached(text) if len(text) < 16_000 else _unescape_and_fold(text)


def _unescape_and_fold(text: str) -> tuple[str, str]:
    unescaped = unescape_text(text)
    return unescaped, fold_text(unescaped)


_unescape_and_fold_cached = lru_cache(maxsize=2048)(_unescape_and_fold)


def tokenize_and_stem(folded_text: str) -> list[str]:
    """Split `folded_text` into words and strip common English suffixes."""
    return _TOKEN.findall(_SUFFIX.sub("", folded_text.replace("_", " ")))


@lru_cache(maxsize=1024)
def tokenize_identifier(identifier: str) -> tuple[str, ...]:
    """Tokenize a name such as `send_email` or `crm.updateCustomer`."""
    return tuple(tokenize_and_stem(_CAMEL_CASE_BOUNDARY.sub(" ", identifier).lower()))


def truncate_text(text: str, max_length: int) -> str:
    """Truncate with an ellipsis, and replace lone surrogates so the result encodes as UTF-8."""
    text = text if len(text) <= max_length else text[: max_length - 1] + "…"
    return text if text.isascii() else text.encode(errors="replace").decode()


def _decode_unicode_escapes(match: re.Match[str]) -> str:
    return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", "replace")
