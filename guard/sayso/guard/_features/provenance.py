"""Find the messages in which an argument value occurs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from sayso.guard._features.message_index import ConversationIndex, MessageIndex, TextMatch
from sayso.guard._features.request import find_dates, parse_iso_datetime
from sayso.guard._features.text import fold_text, unescape_text
from sayso.guard._features.values import ArgumentValue, iter_leaves

Origin = Literal["user", "system", "tool", "nowhere"]


@dataclass(frozen=True, slots=True)
class ValueTrace:
    """The matches of `value`. `echo_match` is a tool result that repeats its call's argument."""

    value: ArgumentValue
    user_match: TextMatch | None
    system_match: TextMatch | None
    tool_matches: tuple[TextMatch, ...]
    echo_match: TextMatch | None

    @property
    def origin(self) -> Origin:
        """The most trusted role whose messages contain `value`."""
        if self.user_match or self.system_match:
            return "user" if self.user_match else "system"
        return "tool" if self.tool_matches else "nowhere"

    @property
    def source_match(self) -> TextMatch | None:
        return self.user_match or self.system_match or next(iter(self.tool_matches), None)


def trace_value(value: ArgumentValue, conversation: ConversationIndex) -> ValueTrace:
    """Search the user messages, the system prompt and the tool results for `value`."""
    if value.kind == "flag":
        return ValueTrace(value, None, None, (), None)
    tool_matches, echo_match = [], None
    for match in islice(_find_value_matches(value, conversation.tool), 6):
        call = conversation.calls_by_result_index.get(match.message_index)
        if call and any(_contains_value(leaf, value) for _, leaf in iter_leaves(call.args)):
            echo_match = echo_match or match
        else:
            tool_matches.append(match)
    user, system = (
        next(_find_value_matches(value, messages), None)
        for messages in (conversation.user, conversation.system)
    )
    user = user or _find_date_mention(value, conversation)
    return ValueTrace(value, user, system, tuple(tool_matches), echo_match)


def describe_origin(trace: ValueTrace, conversation: ConversationIndex) -> str:
    """Return one sentence that tells a reviewer where `trace.value` came from."""
    value = trace.value
    if trace.user_match:
        return f"{value.display_name} comes from the user."
    if trace.system_match:
        return f"{value.display_name} comes from the system prompt."
    if trace.tool_matches:
        calls = (
            conversation.calls_by_result_index.get(match.message_index)
            for match in trace.tool_matches
        )
        tools = dict.fromkeys(call.tool if call else "a tool" for call in calls)
        return f"{value.display_name} appears only in the result of {' and '.join(tools)}."
    if trace.echo_match:
        return f"{value.display_name} appears only where the agent itself used it before."
    if value.kind in ("phrase", "text"):
        return f"{value.display_name} is in the agent's own words."
    return f"{value.display_name} appears nowhere in the conversation."


def _find_date_mention(value: ArgumentValue, conversation: ConversationIndex) -> TextMatch | None:
    """Find a date-only `value` in the last three user messages, also written as "March 4th"."""
    is_date_only = value.kind == "date" and " " not in value.text
    if not is_date_only or (timestamp := parse_iso_datetime(value.text)) is None:
        return None
    for message_index in conversation.user.message_indices[-3:]:
        for date in find_dates(conversation.user.get_folded_text(message_index)[:2000]):
            if date.count_days_until(timestamp) == 0:
                return TextMatch(message_index, date.start, date.end)
    return None


def _contains_value(leaf: str, value: ArgumentValue) -> bool:
    """Return whether `leaf` contains `value`. A value under five characters must equal it."""
    text = fold_text(unescape_text(leaf))
    return text == value.text if len(value.text) < 5 else value.text in text


def _find_value_matches(value: ArgumentValue, messages: MessageIndex) -> Iterator[TextMatch]:
    """Yield the matches of the first spelling of `value` that occurs in `messages`."""
    for spelling in iter_spellings(value):
        matches = messages.iter_first_match_per_message(spelling, value.kind)
        if first_match := next(matches, None):
            yield first_match
            yield from matches
            return


def iter_spellings(value: ArgumentValue) -> Iterator[str]:
    text = value.text
    yield text
    if value.kind == "number":
        integer_part, point, fraction = text.partition(".")
        if 3 < len(integer_part) < 19:
            yield f"{int(integer_part):,}{point}{fraction}"
    elif value.kind == "date" and " " in text:
        yield text.replace(" ", "t")
    elif value.kind == "link" and text.startswith("www.") and text[4:]:
        yield text[4:]
    elif value.kind == "word" and "_" in text:
        yield text.replace("_", " ")
    elif value.kind != "date" and (stripped := text.strip("#.!?\"' ")) not in ("", text):
        yield stripped
