"""Decides from a reply's metadata whether the model finished it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage

# The `response_metadata` key of a streamed reply that maps each call to its raw argument text.
STREAMED_ARGUMENTS = "sayso_streamed_arguments"

_REASON_KEYS = (
    "finish_reason",
    "stop_reason",
    "stopReason",
    "finishReason",
    "done_reason",
    "normalized_finish_reason",
)
_RESPONSE_STATUSES = ("completed", "incomplete", "failed", "cancelled", "in_progress", "queued")
_REASON_CHARS = 80

# Merging chunks concatenates strings, so a reason that was sent twice arrives as "stopstop".
_COMPLETE = re.compile(
    "(stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls?|tool_use|function_call)+"
)
_TOKEN_LIMIT = re.compile("length|max_tokens|max_output_tokens|token_limit|context_window")
_INCOMPLETE = re.compile(
    "exceeded|too_many|incomplete|in_progress|queued|filter|refusal|guardrail|safety|recitation"
    "|blocklist|prohibited|spii|language|malformed|unexpected_tool_call|error|failed|cancel|abort"
    "|timeout"
)


@dataclass(frozen=True, slots=True)
class Completion:
    """A `suspended` reply continues in the next model call. `cause` explains any other status."""

    status: Literal["complete", "unknown", "suspended", "incomplete"]
    cause: str = ""

    @property
    def is_truncated(self) -> bool:
        return self.status in ("incomplete", "suspended")


def classify_completion(reply: AIMessage, *, stop_reason_optional: bool = False) -> Completion:
    """Return the least complete status that any of the reply's metadata indicates.

    Args:
        stop_reason_optional: The provider is known to end streams with no stop reason.
    """
    metadata = reply.response_metadata
    streamed_arguments = metadata.get(STREAMED_ARGUMENTS)
    reasons = _list_stop_reasons(reply)
    # OpenRouter can normalize a truncation to "stop". Its raw reasons have no fixed vocabulary, so
    # they count only as evidence of truncation.
    for reason in (*reasons, *_read_lowercase_metadata(reply, ["native_finish_reason"])):
        if _TOKEN_LIMIT.search(reason):
            return Completion("incomplete", f'it reached the token limit: stop reason "{reason}"')
        if _INCOMPLETE.search(reason):
            return Completion("incomplete", f'stop reason "{reason}"')
    if not all(map(_is_complete_json, (streamed_arguments or {}).values())):
        return Completion("incomplete", "the stream ended inside a call's arguments")
    if metadata.get("finish_state") == "suspended" or "pause_turn" in reasons:
        return Completion("suspended", "the provider paused it")
    for reason in reasons:
        if not _COMPLETE.fullmatch(reason):
            return Completion("unknown", f'unknown stop reason "{reason}"')
    if reasons or metadata.get("done") is True or metadata.get("finish_state") == "complete":
        return Completion("complete")
    is_streamed = streamed_arguments is not None
    has_provider = any(key in metadata for key in ("model_provider", *_REASON_KEYS))
    if metadata.get("done") is False or (is_streamed and has_provider and not stop_reason_optional):
        return Completion("incomplete", "it ended with no stop reason")
    if is_streamed or has_provider:
        return Completion("unknown", "no stop reason")
    # A model with no notion of a stop reason returned the reply in one piece.
    return Completion("complete")


def _read_lowercase_metadata(reply: AIMessage, keys: Sequence[str]) -> list[str]:
    """Return the reply's metadata under `keys`, as lowercase text."""
    sources = reply.response_metadata, reply.additional_kwargs
    values = filter(None, (source.get(key) for source in sources for key in keys))
    return [str(getattr(value, "name", value))[:_REASON_CHARS].lower() for value in values]


def _list_stop_reasons(reply: AIMessage) -> list[str]:
    reasons = _read_lowercase_metadata(reply, _REASON_KEYS)
    if (status := reply.response_metadata.get("status")) in _RESPONSE_STATUSES:
        # OpenAI's Responses API gives the cause of the status "incomplete" separately.
        cause = (reply.response_metadata.get("incomplete_details") or {}).get("reason")
        reasons.append(f"{status}: {cause}"[:_REASON_CHARS] if cause else str(status))
    # LangChain normalizes to "other" whatever it does not know, so the raw reason decides.
    return [reason for reason in reasons if reason.replace("other", "")] or reasons


def _is_complete_json(text: str) -> bool:
    """Some providers send several calls under one index, so objects may follow each other."""
    decoder = json.JSONDecoder(strict=False)
    try:
        while text := text.lstrip():
            text = text[decoder.raw_decode(text)[1] :]
    except ValueError, RecursionError:
        return False
    return True
