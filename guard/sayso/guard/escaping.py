"""Escaping of untrusted text for display."""

import unicodedata

# Letters and marks that Unicode calls printable but that have no glyph.
_BLANK_CHARACTERS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")


def escape_control_characters(text: str, *, exempt: str = "\n\t") -> str:
    """Escape control, invisible and bidirectional formatting characters.

    Args:
        text: Text from a user, a model or a tool.
        exempt: Characters to leave unescaped.

    Returns:
        `text`, with a Python escape sequence in place of each such character.
    """
    if text.isascii() and text.isprintable():
        return text
    return "".join(c if c in exempt or is_visible_character(c) else ascii(c)[1:-1] for c in text)


def is_visible_character(char: str) -> bool:
    """Return whether `char` has a glyph or is an ASCII space."""
    is_selector = unicodedata.name(char, "").startswith("VARIATION SELECTOR-") and char != "\ufe0f"
    return char.isprintable() and char not in _BLANK_CHARACTERS and not is_selector
