"""Split a tool result in JSON, Python literal, YAML or line format into records."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from sayso.guard._features.text import fold_text, tokenize_and_stem

_WINDOW_CHARS = 3000
_MAX_SIBLINGS_PER_SIDE = 12
_BRACE = re.compile(r"[{}]")
_FIELD = re.compile(r"""(?<!\w)(\w{1,40})["']?: ?(?:"([^"]*)"|'([^']*)'|([^,\n{}\[\]]*))""")


@dataclass(frozen=True, slots=True)
class RecordList:
    """The text of adjacent records. `rows[selected_index]` contains the searched offset."""

    rows: list[str]
    selected_index: int

    def get_fields(self, row_index: int) -> dict[str, str]:
        return _parse_fields_and_tokens(self.rows[row_index])[0]

    def get_tokens(self, row_index: int) -> frozenset[str]:
        return _parse_fields_and_tokens(self.rows[row_index])[1]


def find_records_around(text: str, offset: int) -> RecordList:
    """Return the record of `text` that contains `offset`, with its siblings."""
    window_start = max(0, offset - _WINDOW_CHARS)
    text, offset = text[window_start : offset + _WINDOW_CHARS], offset - window_start
    spans = _find_object_spans(text, offset) or _find_line_item_spans(text, offset)
    selected = next(i for i, (start, end) in enumerate(spans) if start <= offset < end)
    first = max(0, selected - _MAX_SIBLINGS_PER_SIDE)
    siblings = spans[first : selected + _MAX_SIBLINGS_PER_SIDE]
    return RecordList([text[start:end] for start, end in siblings], selected - first)


def _find_object_spans(text: str, offset: int) -> list[tuple[int, int]]:
    """Return the innermost `{...}` around `offset` that has siblings, with those siblings."""
    stack: list[int] = []
    objects = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            stack.append(brace.start())
        elif stack:
            start = stack.pop()
            objects.append((stack[-1] if stack else -1, start, brace.end()))
    ancestors = [parent for parent, start, end in objects if start <= offset < end][:8]
    levels = [
        [(start, end) for parent, start, end in objects if parent == ancestor]
        for ancestor in ancestors
    ]
    return next((spans for spans in levels if len(spans) > 1), levels[-1] if levels else [])


def _find_line_item_spans(text: str, offset: int) -> list[tuple[int, int]]:
    separator = next((candidate for candidate in ("\n- ", "\n\n") if candidate in text), "\n")
    boundaries = [match.start() for match in re.finditer(separator, text)]
    return list(pairwise([0, *boundaries, max(len(text), offset + 1)]))


@lru_cache(maxsize=1024)
def _parse_fields_and_tokens(record: str) -> tuple[dict[str, str], frozenset[str]]:
    """Return the fields and the tokens of `record`."""
    matches = reversed(_FIELD.findall(record)[:20])
    fields = {name.lower(): fold_text((a or b or c)[:200]).strip() for name, a, b, c in matches}
    return fields, frozenset(tokenize_and_stem(fold_text(record[:800])))
