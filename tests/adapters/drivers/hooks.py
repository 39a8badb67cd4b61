"""A coding agent that sends events to the hook's handler, and keeps a transcript."""

import json
from uuid import uuid4

from sayso.adapters.hooks._events import HookEvent
from sayso.adapters.hooks._handler import HookHandler
from sayso.adapters.hooks.config import HookConfig
from sayso.gate import Gate
from tests.adapters.drivers import REQUEST, USER, Driver
from tests.adapters.payment_server import record_payment


class ClaudeCodeDriver(Driver):
    """In `bypassPermissions` mode, asks wait for the queue. A resume proposes the call again."""

    source = "claude-code"

    def start(self):
        self._transcript, self._args_path = self.directory / "s.jsonl", self.directory / "args.json"
        options = {"policy": self.policy, "store": self.store_location, "learn": False}
        gate = Gate({"pay": {"type": "object"}}, source=self.source, **options)
        paths = {"project": self.directory, "policy": "unused", "store": "unused"}
        config = HookConfig(host=self.source, name="default", user=USER, wait_seconds=0, **paths)
        self._handler = HookHandler(gate, config)
        self._send_event("UserPromptSubmit", prompt=REQUEST, prompt_id="1")
        return gate

    def submit(self, **args):
        self._args_path.write_text(json.dumps(args))
        return self.resume()

    def resume(self):
        call_id, args = uuid4().hex, json.loads(self._args_path.read_text())
        fields = {"tool_name": "pay", "tool_use_id": call_id, "tool_input": args}
        output = self._send_event("PreToolUse", **fields)
        if output and output.permission_decision == "deny":
            reason = output.permission_decision_reason
            with self._transcript.open("a") as file:
                for line in self.make_denial_lines(call_id, args, reason):
                    file.write(json.dumps(line) + "\n")
            return None if "waits for review" in reason else reason
        try:
            response = record_payment(self.directory, **(output and output.updated_input) or args)
        except Exception as error:
            response = {"isError": True, "content": str(error)}
        self._send_event("PostToolUse", **fields, tool_response=response)
        return f"{(output and output.additional_context) or ''}{response}"

    def make_denial_lines(self, call_id, args, reason):
        call = {"type": "tool_use", "id": call_id, "name": "pay", "input": args}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": reason}
        return [
            {"type": "assistant", "sessionId": "s", "message": {"content": [call]}},
            {"type": "user", "message": {"content": [result]}, "toolDenialKind": "permission-rule"},
        ]

    def _send_event(self, name, **fields):
        fields |= {"transcript_path": self._transcript, "permission_mode": "bypassPermissions"}
        event = HookEvent(hook_event_name=name, session_id="s", **fields)
        return self._handler.handle_event(event, lambda: True)


class CodexDriver(ClaudeCodeDriver):
    source = "codex"

    def make_denial_lines(self, call_id, args, reason):
        call = {"type": "function_call", "name": "pay", "arguments": json.dumps(args)}
        items = call, {"type": "function_call_output", "output": reason}
        lines = [{"type": "response_item", "payload": i | {"call_id": call_id}} for i in items]
        return [{"type": "session_meta", "payload": {"id": "s"}}, *lines]
