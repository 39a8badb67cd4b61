"""What a conversation offers as sources of values, computed once for all atoms of a call."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import islice

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.message_index import ConversationIndex, find_whole_value
from sayso.guard._features.provenance import ValueTrace, iter_spellings, trace_value
from sayso.guard._features.request import UserRequest, find_current_date, parse_request_text
from sayso.guard._features.values import ArgumentValue, classify_value, iter_leaves
from sayso.guard._verification.atoms import Atom, get_shape
from sayso.guard._verification.occurrences import Occurrence, find_occurrences
from sayso.guard.conversation import Case

_MAX_REQUEST_CHARS = 2000
_MAX_REQUEST_MESSAGES, _MAX_REPLY_CHARS = 4, 60
_QUESTION = re.compile("[?？؟]|confirm", re.IGNORECASE)
_MAX_SCANNED_RESULTS = 6
_MAX_SCANNED_CHARS = 8000
_MAX_RECENT_CALLS = 50
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]{1,64}+@[\w.-]{1,255}\w")
_CANDIDATE = re.compile(
    r"[\w.+%-]{1,64}@[\w.-]{1,255}\w|(?:https?://|www\.)[^\s<>\"')\]]*\w|\d{4}-\d\d-\d\d"
    r"|(?<![\w.:/-])(?:#?(?=[\w-]{0,64}\d)\w[\w-]{0,64}(?:\.\d+)?"
    r"|(?<=[a-z,] )[A-Z][a-z]+)(?![\w:/@-])"
)

type ValuesByShape = dict[str, list[ArgumentValue]]


class ConversationFacts:
    """The indexed messages before a call. `request` is what the user last asked for."""

    def __init__(self, case: Case, context: CallContext | None = None) -> None:
        """`context`, if it was built for `case` already, saves indexing and tracing again."""
        self.tool = case.call.tool
        self.conversation = conversation = (
            context.conversation if context else ConversationIndex(case)
        )
        self.request_indices = _find_request_indices(conversation, self.tool)
        self.request_index = self.request_indices[0] if self.request_indices else -1
        text = "\0".join(map(conversation.user.get_folded_text, self.request_indices))
        self.request: UserRequest = parse_request_text(text[-_MAX_REQUEST_CHARS:])
        self.today = find_current_date(conversation)
        self.turn_calls = conversation.calls[conversation.turn_start :][-_MAX_RECENT_CALLS:]
        self._traces = {(t.value.text, t.value.kind): t for t in context.traces} if context else {}
        self._spans = dict[tuple[str, str], tuple[int, int] | None]()
        self._occurrences = dict[tuple[str, str], list[Occurrence]]()

    def trace_value(self, value: ArgumentValue) -> ValueTrace:
        if (key := (value.text, value.kind)) not in self._traces:
            self._traces[key] = trace_value(value, self.conversation)
        return self._traces[key]

    def get_origin(self, atom: Atom) -> str:
        """Return `request`, or else the most trusted role whose messages contain `atom`."""
        if atom.kind in ("flag", "time"):
            return "nowhere"
        return (
            "request" if self.find_in_request(atom.value) else self.trace_value(atom.value).origin
        )

    def list_occurrences(self, value: ArgumentValue) -> list[Occurrence]:
        if (key := (value.text, value.kind)) not in self._occurrences:
            occurrences = find_occurrences(self.trace_value(value), self.conversation.tool)
            self._occurrences[key] = list(occurrences)
        return self._occurrences[key]

    def find_in_request(self, value: ArgumentValue) -> tuple[int, int] | None:
        """Return the offsets of `value` in `request.text`. A word also matches its inflections."""
        if (key := (value.text, value.kind)) not in self._spans:
            self._spans[key] = next(filter(None, self._iter_request_spans(value)), None)
        return self._spans[key]

    def _iter_request_spans(self, value: ArgumentValue) -> Iterator[tuple[int, int] | None]:
        text, tokens = self.request.text, value.tokens
        for spelling in iter_spellings(value):
            yield find_whole_value(text, spelling, value.kind, 0)
        if value.kind == "word" and len(tokens) == 1 and tokens[0] in self.request.keywords:
            match = re.search(rf"(?<![^\W_]){re.escape(tokens[0])}\w*", text)
            yield match.span() if match else None

    def get_used_values(self, argument: str) -> set[str]:
        """Return the values of `argument` in this turn's earlier calls of the same tool."""
        return self._used_values.get(argument, set())

    @cached_property
    def earlier_call_count(self) -> int:
        """The number of earlier calls of the same tool in this turn."""
        return sum(call.tool == self.tool for call in self.turn_calls)

    @cached_property
    def request_values(self) -> ValuesByShape:
        """The numbers, dates, identifiers and names in the request, in order."""
        text = "\n".join(map(self.conversation.user.get_unescaped_text, self.request_indices))
        return _group_by_shape(find_values(text[-_MAX_REQUEST_CHARS:]))

    @cached_property
    def keywords(self) -> frozenset[str]:
        """The request's stems without stop words. A short name, such as Bo, is no stop word."""
        return self.request.keywords.union(v.text for v in self.request_values.get("name", ()))

    @cached_property
    def result_values(self) -> ValuesByShape:
        """The same for the latest tool results."""
        results = self.conversation.tool
        texts = map(results.get_unescaped_text, results.message_indices[-_MAX_SCANNED_RESULTS:])
        return _group_by_shape(v for t in texts for v in find_values(t[:_MAX_SCANNED_CHARS]))

    @cached_property
    def returned_addresses(self) -> list[str]:
        """The email addresses in the latest tool results."""
        text = self.conversation.tool.text[-_MAX_SCANNED_RESULTS * _MAX_SCANNED_CHARS :]
        return list(dict.fromkeys(_EMAIL.findall(text)))

    @cached_property
    def _used_values(self) -> dict[str, set[str]]:
        values = defaultdict[str, set[str]](set)
        for call in self.turn_calls:
            leaves = islice(iter_leaves(call.args), 50) if call.tool == self.tool else ()
            for argument, text in leaves:
                values[argument].add(classify_value(argument, text[:300]).text)
        return values


def _find_request_indices(conversation: ConversationIndex, tool: str) -> list[int]:
    """Return the last user message, preceded by those that it only confirms or amends."""
    indices = conversation.user.message_indices[-_MAX_REQUEST_MESSAGES:]
    start = max(0, len(indices) - 1)
    while start and len(conversation.user.get_folded_text(indices[start])) <= _MAX_REPLY_CHARS:
        between = conversation.messages[indices[start - 1] : indices[start]]
        is_answered = any(call.tool == tool for message in between for call in message.calls)
        if is_answered or (
            between[-1].role == "assistant" and not _QUESTION.search(between[-1].text)
        ):
            break
        start -= 1
    return indices[start:]


@lru_cache(maxsize=1024)
def find_values(text: str) -> tuple[ArgumentValue, ...]:
    candidates = islice(dict.fromkeys(_CANDIDATE.findall(text)), 150)
    return tuple(classify_value("", leaf) for _, leaf in iter_leaves(list(candidates)))


def _group_by_shape(values: Iterable[ArgumentValue]) -> ValuesByShape:
    groups = defaultdict[str, list[ArgumentValue]](list)
    for value in {value.text: value for value in values}.values():
        groups[get_shape(value)].append(value)
    return dict(groups)
