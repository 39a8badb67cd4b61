"""Whole-value search over the messages before a call."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from sayso.guard._features.text import get_unescaped_and_folded
from sayso.guard._features.values import TEXT_KINDS, ArgumentValue, ValueKind
from sayso.guard.conversation import Call, Case, Message

# Left and right boundaries of a match: `bob@corp.co` is not in `bob@corp.co.uk`, nor 5 in 5.99.
_LETTER = r"[^\W_\u2e80-\ud7ff]"
_ADDRESS = (rf"(?<!{_LETTER})(?<!{_LETTER}[._@+-])", rf"(?![._@+-]?{_LETTER})")
_NUMBER = (
    rf"(?<!{_LETTER})(?<!\d[.:/-])(?<!(?<![\w-])-)(?!(?<=\d,)\d\d\d)",
    r"(?:\.0+)?(?!\d|[.:/-]\d|,\d\d\d\b|[a-z]+\d)",
)
_BOUNDARY_PATTERNS: dict[str, tuple[str, str]] = {
    "email": _ADDRESS,
    "link": (rf"(?:(?<=www\.)|{_ADDRESS[0]})", _ADDRESS[1]),
    "code": _ADDRESS,
    "number": _NUMBER,
    "decimal": (_NUMBER[0], r"0*(?!\d|\.\d)"),
    "date": (r"(?<!\d)", r"(?!\d)"),
    "word": (rf"(?<!{_LETTER})", rf"(?!{_LETTER})"),
    "unspaced": ("", ""),
}
_BOUNDARIES = {kind: tuple(map(re.compile, pair)) for kind, pair in _BOUNDARY_PATTERNS.items()}


@dataclass(frozen=True, slots=True)
class TextMatch:
    """A span in the unescaped text of `case.before[message_index]`."""

    message_index: int
    start: int
    end: int


class MessageIndex:
    """The folded text of one role's messages, concatenated for single-pass search."""

    def __init__(self, messages: Sequence[Message], message_indices: list[int]) -> None:
        self.message_indices = message_indices
        texts = [get_unescaped_and_folded(messages[i].text) for i in message_indices]
        self._texts = dict(zip(message_indices, texts, strict=True))
        self._offsets = [0, *accumulate(len(folded) + 1 for _, folded in texts)]
        self.text = "\0".join([folded for _, folded in texts])

    def get_unescaped_text(self, message_index: int) -> str:
        return self._texts[message_index][0]

    def get_folded_text(self, message_index: int) -> str:
        return self._texts[message_index][1]

    def get_surrounding_text(self, match: TextMatch, length: int) -> tuple[str, str]:
        """Return up to `length` characters of folded text before and after `match`."""
        text = self.get_folded_text(match.message_index)
        start, end = match.start, match.end
        return text[max(0, start - length) : start], text[end : end + length]

    def iter_first_match_per_message(self, needle: str, kind: ValueKind) -> Iterator[TextMatch]:
        """Yield the first whole-value match in each message, oldest message first."""
        search_start = 0
        while span := find_whole_value(self.text, needle, kind, search_start):
            index = bisect_right(self._offsets, span[0]) - 1
            offset, search_start = self._offsets[index], self._offsets[index + 1]
            yield TextMatch(self.message_indices[index], span[0] - offset, span[1] - offset)

    def find_matches_after(self, match: TextMatch, value: ArgumentValue) -> Iterator[TextMatch]:
        """Yield the matches of `value` that follow `match` in the same message."""
        text = self.get_folded_text(match.message_index)
        while span := find_whole_value(text, value.text, value.kind, match.end):
            match = TextMatch(match.message_index, *span)
            yield match


def find_whole_value(
    text: str, needle: str, kind: ValueKind, search_start: int
) -> tuple[int, int] | None:
    """Return the next span of `needle` that is not part of a longer value of that `kind`."""
    if (start := text.find(needle, search_start)) < 0:
        return None
    boundary_kind: str = "decimal" if kind == "number" and "." in needle else kind
    if kind in TEXT_KINDS:
        boundary_kind = "unspaced" if max(needle[0], needle[-1]) >= "\u2e80" else "word"
    left, right = _BOUNDARIES[boundary_kind]
    for _ in range(60):
        if left.match(text, start) and (end := right.match(text, start + len(needle))):
            return start, end.end()
        if (start := text.find(needle, start + 1)) < 0:
            return None
    # Compiling a regex is only faster when `needle` is a substring of many longer words.
    literal = re.escape(needle)
    match = re.compile(f"{literal}(?<={left.pattern}{literal}){right.pattern}").search(text, start)
    return match.span() if match else None


class ConversationIndex:
    """A case's messages indexed by role, and its earlier calls paired with their results."""

    def __init__(self, case: Case) -> None:
        self.messages = case.before
        self.calls: list[Call] = []
        self.result_indices: dict[int, int] = {}  # index in `calls` -> index in `messages`
        self.calls_by_result_index: dict[int, Call] = {}
        self.turn_start = 0  # index in `calls` of the first call after the last user message
        by_role: dict[str, list[int]] = {"user": [], "system": [], "tool": [], "assistant": []}
        pending: list[int] = []
        for index, message in enumerate(case.before):
            by_role[message.role].append(index)
            if message.calls:
                first = len(self.calls)
                self.calls += message.calls
                follows_assistant = index and case.before[index - 1].role == "assistant"
                pending = [*(pending if follows_assistant else ()), *range(first, len(self.calls))]
            elif message.role == "user":
                self.turn_start = len(self.calls)
            elif message.role == "tool":
                self._pair_result_with_call(index, message.call_id, pending)
        self.user = MessageIndex(case.before, by_role["user"])
        self.system = MessageIndex(case.before, by_role["system"])
        self.tool = MessageIndex(case.before, by_role["tool"])
        self.assistant = MessageIndex(case.before, by_role["assistant"][-4:])

    def _pair_result_with_call(
        self, result_index: int, call_id: str | None, pending_call_indices: list[int]
    ) -> None:
        for call_index in pending_call_indices:
            if not call_id or self.calls[call_index].id == call_id:
                pending_call_indices.remove(call_index)
                self.result_indices[call_index] = result_index
                self.calls_by_result_index[result_index] = self.calls[call_index]
                return
