"""Parses the lines of a Codex rollout file.

It records a refusal at Codex's prompt, but an approval looks the same as an automatic one.
"""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from sayso.adapters.hooks._arguments import convert_tool_input
from sayso.adapters.hooks._entries import (
    Entry,
    Outcome,
    format_result,
    join_text_blocks,
    make_prompt,
)
from sayso.adapters.hooks.hosts import CODEX
from sayso.guard import Call, Message

_SHELL_TOOLS = ("exec_command", "shell", "shell_command")
_ABORT_SUFFIX = "aborted by user"


class CodexParser:
    """Parses one rollout in order. Without `root`, the first working directory is the root."""

    host = CODEX

    def __init__(self, root: str | None = None) -> None:
        self.session_id = self.model = ""
        self._root, self._cwd = root, root or "/"
        self._is_sub_agent, self._is_reviewed_by_person = False, True
        self._call_ids: set[str] = set()
        self._declined_ids: set[str] = set()

    def parse_line(self, line: Mapping[str, Any]) -> Iterator[Entry]:
        match line.get("type"), payload := line.get("payload") or {}:
            case "session_meta" | "turn_context", _:
                self._update_settings(payload)
            case "event_msg", {"type": "user_message", "message": text}:
                yield self._make_prompt(str(text), payload)
            case "event_msg", {"type": "item_completed", "item": item}:
                yield from self._parse_completed_item(item, payload)
            case "response_item", {"type": "message", "role": "assistant"}:
                yield Message("assistant", join_text_blocks(payload["content"]))
            case "response_item", {"type": "function_call" | "custom_tool_call"}:
                yield self._parse_call(payload)
            case "response_item", {"type": "function_call_output" | "custom_tool_call_output"}:
                yield self._parse_output(str(payload["call_id"]), format_result(payload["output"]))

    def _update_settings(self, payload: Mapping[str, Any]) -> None:
        self.session_id = self.session_id or str(payload.get("session_id") or payload.get("id"))
        self.model = str(payload.get("model") or self.model)
        self._cwd = str(payload.get("cwd") or self._cwd)
        self._root = self._root or self._cwd
        self._is_sub_agent |= isinstance(payload.get("source"), dict)
        self._is_reviewed_by_person = payload.get("approvals_reviewer", "user") == "user"

    def _make_prompt(self, text: str, payload: Mapping[str, Any]) -> Message:
        return make_prompt(text, payload.get("turn_id"), is_from_person=not self._is_sub_agent)

    def _parse_completed_item(
        self, item: Mapping[str, Any], payload: Mapping[str, Any]
    ) -> Iterator[Entry]:
        item_id, is_declined = str(item.get("id")), item.get("status") == "declined"
        if is_declined:
            self._declined_ids.add(item_id)
        if item["type"] == "UserMessage":
            yield self._make_prompt(join_text_blocks(item["content"]), payload)
        elif item["type"] == "CommandExecution" and item_id not in self._call_ids:
            # A command that the model's script started has no call or output line of its own.
            cwd = unquote(urlsplit(item.get("cwd") or "").path)
            yield self._make_call(item_id, "Bash", {"command": _join_argv(item["command"])}, cwd)
            output = format_result(item.get("aggregated_output"))
            yield Outcome(item_id, output, "denied" if is_declined else "finished")

    def _parse_call(self, payload: Mapping[str, Any]) -> Message:
        call_id, tool = str(payload["call_id"]), str(payload["name"])
        args = payload.get("input")
        if "arguments" in payload:
            args = payload["arguments"]
            with suppress(ValueError):
                args = json.loads(args)
        if namespace := payload.get("namespace"):
            return self._make_call(call_id, f"{namespace.rstrip('_')}__{tool}", args)
        if tool in _SHELL_TOOLS and isinstance(args, dict):
            command = _join_argv(args.get("cmd", args.get("command")))
            return self._make_call(call_id, "Bash", {"command": command}, args.get("workdir"))
        if tool == "apply_patch":
            args = {"command": args.get("input") if isinstance(args, dict) else args}
        return self._make_call(call_id, tool, args)

    def _make_call(
        self, call_id: str, tool: str, tool_input: Any, workdir: str | None = None
    ) -> Message:
        self._call_ids.add(call_id)
        cwd = str(PurePosixPath(self._cwd, str(workdir or "")))
        args = convert_tool_input(tool, tool_input, cwd, self._root or "/")
        return Message("assistant", "", (Call(call_id, tool, args),))

    def _parse_output(self, call_id: str, text: str) -> Outcome:
        is_aborted = text.endswith(_ABORT_SUFFIX)
        if call_id not in self._declined_ids:
            return Outcome(call_id, text, "interrupted" if is_aborted else "finished")
        # A person's refusal aborts the turn. That of a hook or a rule does not.
        is_refusal = is_aborted and self._is_reviewed_by_person
        return Outcome(call_id, text, "denied", False if is_refusal else None)


def _join_argv(command: Any) -> Any:
    match command:
        case [str(shell), "-c" | "-lc", str(script)] if shell.endswith("sh"):
            return script
        case list():
            return shlex.join(map(str, command))
        case _:
            return command
