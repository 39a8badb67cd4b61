"""What hook events and transcripts both describe: messages, and the outcomes of calls."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from sayso.guard import Message

MAX_RESULT_CHARS = 20_000
# Claude Code passes the output of background tasks and of commands as prompts with these tags.
_OUTPUT_PREFIXES = ("<task-notification>", "<local-command-std", "<bash-std")


@dataclass(frozen=True, slots=True)
class Prompt(Message):
    """A message that starts a turn. `id` distinguishes it from an earlier one with its text."""

    id: str | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """How the host ended a call.

    Attributes:
        call_id: The host's id of the call.
        text: What the model was told.
        status: `error` if the tool reported one, and `denied` if it did not start.
        answer: A person's answer at the host's own prompt, or None if no person is known to have
            given one.
        reason: What that person typed with a refusal.
    """

    call_id: str
    text: str
    status: Literal["finished", "error", "interrupted", "denied"] = "finished"
    answer: bool | None = None
    reason: str = ""


Entry = Message | Outcome


def make_prompt(text: str, prompt_id: str | None, *, is_from_person: bool = True) -> Message:
    """Return a prompt. Text from a sub-agent or a background task gets no user's authority."""
    if is_from_person and not text.lstrip().startswith(_OUTPUT_PREFIXES):
        return Prompt("user", text, id=prompt_id)
    return Message("tool", format_result(text))


def format_result(response: Any) -> str:
    """Return the text of a tool's `response`, without the middle of a long one."""
    text = _extract_text(response)
    if len(text) <= MAX_RESULT_CHARS:
        return text
    half, omitted_count = MAX_RESULT_CHARS // 2, len(text) - MAX_RESULT_CHARS
    return f"{text[:half]}\n[{omitted_count:,} characters omitted]\n{text[-half:]}"


def join_text_blocks(content: Any) -> str:
    """Return `content` if it is text, or else the text of its blocks."""
    if isinstance(content, list):
        return "\n".join(b["text"] for b in content if isinstance(b, dict) and "text" in b)
    return content if isinstance(content, str) else ""


def _extract_text(response: Any) -> str:
    match response:
        case None:
            return ""
        case str(text) | {"file": {"content": str(text)}}:
            return text
        case {"stdout": str(stdout), "stderr": str(stderr)}:
            return "\n".join(filter(None, (stdout, stderr)))
        case [{"type": "text" | "input_text", "text": str()}, *_]:
            return "\n".join(_extract_text(block) for block in response)
        case {"type": "text" | "input_text", "text": str(text)}:
            return text
        case _:
            return json.dumps(response, ensure_ascii=False)
