"""Parses the lines of a Claude Code transcript."""

from collections.abc import Iterator, Mapping
from typing import Any

from sayso.adapters.hooks._arguments import convert_tool_input
from sayso.adapters.hooks._entries import (
    Entry,
    Outcome,
    format_result,
    join_text_blocks,
    make_prompt,
)
from sayso.adapters.hooks.hosts import CLAUDE_CODE, DIALOG_TOOLS
from sayso.guard import Call, Message

_PERSON_SOURCES = {"user_temporary": True, "user_permanent": True, "user_reject": False}
_INTERRUPTION_PREFIX = "[Request interrupted by user"


class ClaudeCodeParser:
    """Parses one transcript in order. Without `root`, the first working directory is the root."""

    host = CLAUDE_CODE

    def __init__(self, root: str | None = None) -> None:
        self.session_id = self.model = ""
        self._root = root
        self._dialog_ids: set[str] = set()

    def parse_line(self, line: Mapping[str, Any]) -> Iterator[Entry]:
        if line.get("type") not in ("user", "assistant"):
            return
        self.session_id = self.session_id or str(line.get("sessionId", ""))
        self._root = self._root or line.get("cwd")
        content = line["message"]["content"]
        text, blocks = join_text_blocks(content), content if isinstance(content, list) else []
        if line["type"] == "assistant":
            calls = tuple(self._parse_call(line, b) for b in blocks if b["type"] == "tool_use")
            if calls:
                self.model = str(line.get("requestedModel") or line["message"].get("model", ""))
            if text or calls:
                yield Message("assistant", text, calls)
        elif results := [block for block in blocks if block["type"] == "tool_result"]:
            yield from (self._parse_result(line, block, len(results)) for block in results)
        elif text and not _is_status_notice(line, text):
            prompt_id = line.get("promptId") or line.get("turnPromptId") or line.get("uuid")
            yield make_prompt(text, prompt_id, is_from_person=_is_from_person(line))

    def _parse_call(self, line: Mapping[str, Any], block: Mapping[str, Any]) -> Call:
        call_id, tool, root = str(block["id"]), str(block["name"]), self._root or "/"
        if tool in DIALOG_TOOLS:
            self._dialog_ids.add(call_id)
        args = convert_tool_input(tool, block["input"], line.get("cwd") or root, root)
        return Call(call_id, tool, args)

    def _parse_result(
        self, line: Mapping[str, Any], block: Mapping[str, Any], result_count: int
    ) -> Outcome:
        call_id, text = str(block["tool_use_id"]), format_result(block.get("content"))
        # The fields of a line with several results cannot be assigned to one of them.
        answer = None if call_id in self._dialog_ids or result_count > 1 else _parse_answer(line)
        decision = (line.get("permissionDecision") or {}).get("decision")
        if line.get("toolCallEnded") == "stopped_during_run":
            return Outcome(call_id, text, "interrupted", answer or None)
        if "toolDenialKind" in line or decision == "reject":
            reason = str(line.get("userFeedback") or "")
            return Outcome(call_id, text, "denied", False if answer is False else None, reason)
        return Outcome(
            call_id, text, "error" if block.get("is_error") else "finished", answer or None
        )


def _is_status_notice(line: Mapping[str, Any], text: str) -> bool:
    return line.get("rowSource") == "harness" or text.startswith(_INTERRUPTION_PREFIX)


def _is_from_person(line: Mapping[str, Any]) -> bool:
    is_generated = any(line.get(key) for key in ("isSidechain", "isMeta", "isCompactSummary"))
    return not is_generated and (line.get("origin") or {}).get("kind", "human") == "human"


def _parse_answer(line: Mapping[str, Any]) -> bool | None:
    # Under the SDK or --print, a program answers the prompts.
    if str(line.get("entrypoint", "")).startswith("sdk"):
        return None
    if line.get("toolDenialByPerson"):
        return False
    if decision := line.get("permissionDecision"):
        return _PERSON_SOURCES.get(decision.get("source"))
    # `user-rejected` also marks an interrupted call, whose line has one of these keys.
    is_interrupt = "toolCallEnded" in line or "toolDenialBeforeRun" in line
    return False if line.get("toolDenialKind") == "user-rejected" and not is_interrupt else None
