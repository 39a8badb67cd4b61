"""How closely an argument's value matches a condition's options or pattern."""

import json
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from enum import IntEnum

from sayso.guard.escaping import is_visible_character
from sayso.guard.policy._patterns import match_pattern

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "off", ""), False)
_PARENT_SEGMENT = re.compile(r"""\.\.(?<![^/\s"'=:,;&|(<>]\.\.)(?![^/\s"',;&|)?#\0])""")
_PERCENT_ESCAPE = re.compile("%(?:25)*([0-7][0-9a-f])", re.IGNORECASE)
# Python's IGNORECASE equates the Turkish dotted and dotless i with "i", and RE2's does not.
_TURKISH_I = str.maketrans("İı", "ii")
_CASELESS_FLAGS = re.IGNORECASE | re.DOTALL


class Similarity(IntEnum):
    """`EQUIVALENT` differs only in spelling. An `AMBIGUOUS` value may or may not mean the same."""

    DIFFERENT = 0
    AMBIGUOUS = 1
    EQUIVALENT = 2
    EXACT = 3


def compute_best_option_similarity(value: object, options: Sequence[object]) -> Similarity:
    """Return the similarity of `value` to the closest of `options`."""
    if any(value == o and isinstance(value, bool) == isinstance(o, bool) for o in options):
        return Similarity.EXACT
    text = _fold_value(value)
    number = parse_number(text)
    folded_options = [_fold_value(option) for option in options]
    if text in folded_options or (
        number is not None and number in map(parse_number, folded_options)
    ):
        return Similarity.EQUIVALENT
    if _normalize_path(text) in map(_normalize_path, folded_options) or any(
        _may_be_same_boolean(value, option) for option in options
    ):
        return Similarity.AMBIGUOUS
    return Similarity.DIFFERENT


def compute_option_keys(value: object) -> set[str | Decimal]:
    """Return keys of which two values share one unless they are `DIFFERENT` or boolean."""
    text = _fold_value(value)
    number = parse_number(text)
    return {_normalize_path(text)} | (set() if number is None else {number})


def compute_pattern_similarity(value: object, pattern: str) -> Similarity:
    """Return the similarity of `value` to the texts that `pattern` matches as a whole."""
    text = format_value(value)
    normalized_text = normalize_text(text)
    if match_pattern(pattern, text):
        return Similarity.EXACT
    patterns = {pattern, unicodedata.normalize("NFC", pattern).replace("\xa0", " ")}
    spellings = {text, text.strip(), normalized_text, normalized_text.translate(_TURKISH_I)}
    if any(match_pattern(p, spelling, _CASELESS_FLAGS) for p in patterns for spelling in spellings):
        return Similarity.EQUIVALENT
    spellings.add(_normalize_path(normalized_text))
    if isinstance(value, bool):
        spellings.add(str(int(value)))
    partial_matches = (
        match_pattern(p, spelling, flags, partial=True)
        for p in patterns
        for spelling in spellings
        for flags in (re.MULTILINE, re.MULTILINE | _CASELESS_FLAGS)
    )
    if any(result is not False for result in partial_matches):
        return Similarity.AMBIGUOUS
    return Similarity.DIFFERENT


def has_parent_segment(value: object) -> bool:
    """Return whether `value` contains `..` as a path segment, in any spelling."""
    return _PARENT_SEGMENT.search(decode_path(normalize_text(str(value)))) is not None


def format_value(value: object) -> str:
    """Return the text that patterns and numeric bounds are tested against."""
    return json.dumps(value) if isinstance(value, int | float) else str(value)


def parse_number(text: str) -> Decimal | None:
    """Return the finite number that `text` spells, if any."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def normalize_number(text: str) -> str | None:
    """Return one text for all spellings of the number in `text`, or None if it is not one."""
    if (number := parse_number(text)) is None:
        return None
    sign, digits, _ = number.as_tuple()
    mantissa = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{mantissa}e{number.adjusted()}" if mantissa else "0"


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, with single spaces and no hidden characters."""
    if not (text.isascii() and text.isprintable()):
        deletions = {
            ord(char): None
            for char in set(text)
            if not (char.isspace() or is_visible_character(char))
        }
        text = unicodedata.normalize("NFKC", text.translate(deletions))
    return " ".join(text.split())


def _fold_value(value: object) -> str:
    return normalize_text(str(value)).casefold()


def decode_path(text: str) -> str:
    """Undo percent-encoding of ASCII, also if repeated, and turn backslashes into slashes."""
    return _PERCENT_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text).replace("\\", "/")


def _normalize_path(text: str) -> str:
    return re.sub("^//", "/", posixpath.normpath(decode_path(text))) if text else text


def _parse_boolean(value: object) -> bool | None:
    text = _fold_value(value)
    number = parse_number(text)
    return bool(number) if number in (0, 1) else _BOOLEANS.get(text)


def _may_be_same_boolean(value: object, option: object) -> bool:
    if isinstance(option, bool):
        return _parse_boolean(value) in (option, None)
    return isinstance(value, bool) and _parse_boolean(option) is value
