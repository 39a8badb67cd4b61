"""Locate a value in tool results: its record, and the field that holds it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from sayso.guard._features.message_index import MessageIndex
from sayso.guard._features.provenance import ValueTrace
from sayso.guard._features.records import RecordList, find_records_around
from sayso.guard._features.text import fold_text, tokenize_and_stem

_MAX_RESULTS, _MAX_MATCHES_PER_RESULT = 2, 3
_MAX_PREFIX_CHARS = 240
_MAX_RECORD_CHARS = 2000
_LEADING_NUMBER = re.compile(r"""[ "'$€£]*(\d{1,12}(?:\.\d+)?)(?![\w:/-])""")
# A quoted name may have spaces. The colons of a URL and of a time of day end no name.
_FIELD_NAME = re.compile(r"""(?:["']([\w -]{1,40})["']|(?<!\w)(\w{1,40})(?!:\d\d\b)):(?!//)""")
_ROW_END = re.compile(r"[)\]],(?= ?[(\[])|</(\w{1,40})>(?=<\1\b)|/>(?=<\w)")
_WITHOUT_BRACES = str.maketrans("{}\n", "   ")
_PLAIN_WORD = re.compile(r"(?<![\w.@/-])[^\W\d_]+(?= )")


@dataclass(frozen=True, slots=True)
class Occurrence:
    """A value in the tool result at `message_index`.

    Attributes:
        field: The name of the nearest field before the value, or "".
        position: `field` if the value fills the field, `item` if it is in a list, else `prose`.
    """

    message_index: int
    records: RecordList
    field: str
    position: str
    previous_word: str

    @property
    def row(self) -> str:
        return self.records.rows[self.records.selected_index]


def find_occurrences(trace: ValueTrace, results: MessageIndex) -> Iterator[Occurrence]:
    """Yield the first occurrences of a value in the latest results that contain it."""
    for first in trace.tool_matches[-_MAX_RESULTS:]:
        text = results.get_unescaped_text(first.message_index)
        later = islice(results.find_matches_after(first, trace.value), _MAX_MATCHES_PER_RESULT - 1)
        for match in (first, *later):
            prefix = fold_text(text[max(0, match.start - _MAX_PREFIX_CHARS) : match.start])
            records = _find_records(text, match.start)
            yield Occurrence(match.message_index, records, *_parse_prefix(prefix))


def _find_records(text: str, offset: int) -> RecordList:
    """Also split a line of tuples, arrays or XML elements, by ending a line after each."""
    records = find_records_around(text, offset)
    start = max(0, offset - _MAX_RECORD_CHARS)
    window = text[start : offset + _MAX_RECORD_CHARS]
    if len(records.rows) > 1 or not _ROW_END.search(window):
        return records
    lines = _ROW_END.sub(lambda match: match[0][:-1] + "\n", window.translate(_WITHOUT_BRACES))
    return find_records_around(lines, offset - start)


def _parse_prefix(prefix: str) -> tuple[str, str, str]:
    """Return the field, position and previous word of the value that follows `prefix`."""
    *_, label = None, *_FIELD_NAME.finditer(prefix)
    field, rest = (label[1] or label[2], prefix[label.end() :]) if label else ("", prefix)
    if words := _PLAIN_WORD.findall(rest):
        return field, "prose", words[-1]
    is_item = not field or any(character.isalnum() or character in "[-" for character in rest)
    return field, "item" if is_item else "field", ""


@lru_cache(maxsize=1024)
def list_labelled_numbers(record: str) -> tuple[tuple[frozenset[str], float], ...]:
    """Return the stems of the name of each numeric field, with its value."""
    text = fold_text(record[:_MAX_RECORD_CHARS])
    numbers = (
        (label, _LEADING_NUMBER.match(text, label.end())) for label in _FIELD_NAME.finditer(text)
    )
    return tuple(
        (frozenset(tokenize_and_stem(label[1] or label[2])), float(number[1]))
        for label, number in numbers
        if number
    )
