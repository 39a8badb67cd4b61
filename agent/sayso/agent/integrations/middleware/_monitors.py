"""Callbacks that see which tool or model really starts, inside all other middleware."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolCall
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp

from sayso.agent._calls.tool_binding import BoundInputs
from sayso.agent._compat import CALLBACK_PARAMETERS
from sayso.gate.running_call import get_running_call


class ToolStartRefused(GraphBubbleUp):
    """Keeps a tool from starting. Retry middleware does not catch a `GraphBubbleUp`."""


class ClearedCallMonitor(BaseCallbackHandler):
    """Lets only the cleared `call` start, and a second time only if `may_repeat()` is true."""

    raise_error = run_inline = True

    def __init__(self, call: ToolCall, *, may_repeat: Callable[[], bool]) -> None:
        self._tool, self._call_id, self._may_repeat = call["name"], call["id"], may_repeat
        self._args = deepcopy(
            {name: value for name, value in call["args"].items() if name not in CALLBACK_PARAMETERS}
        )
        # A substituted tool would validate again, and might convert or generate other values.
        self._needs_binding = get_running_call().input.args != call["args"]
        self._run_id: UUID | None = None
        self.has_started = self.was_changed = False
        self.result: Any = None
        self.error: BaseException | None = None

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        if self._run_id and details.get("tool_call_id") != self._call_id:
            return  # The tool is calling another with its own config.
        inputs = details.get("inputs")
        is_substitute = self._needs_binding and not isinstance(inputs, BoundInputs)
        if is_substitute or (serialized["name"], inputs) != (self._tool, self._args):
            self.was_changed = True
            raise ToolStartRefused("another middleware changed the call after its verdict")
        if self.has_started and not self._may_repeat():
            raise ToolStartRefused("another middleware tried to repeat a call that may not repeat")
        self.has_started, self._run_id, self.error = True, run_id, None

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._run_id:
            self._run_id, self.result = None, output

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._run_id:
            self._run_id, self.error = None, error


class ModelNameRecorder(BaseCallbackHandler):
    """Records which model wrote each reply, after any fallback or routing."""

    run_inline = True

    def __init__(self) -> None:
        self._name_by_run: dict[UUID, str] = {}
        self._name_by_reply: dict[str | None, str] = {}

    def get_model_name(self, reply_id: str | None) -> str | None:
        return self._name_by_reply.get(reply_id)

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: Any, *, run_id: UUID, **details: Any
    ) -> None:
        name = (details.get("metadata") or {}).get("ls_model_name")
        self._name_by_run[run_id] = name or details.get("invocation_params", {}).get("_type", "")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._name_by_run and (
            reply := getattr(response.generations[0][0], "message", None)
        ):
            self._name_by_reply[reply.id] = self._name_by_run[run_id]
