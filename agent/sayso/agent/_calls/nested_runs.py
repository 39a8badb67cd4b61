"""Stops a guarded tool that starts inside another guarded call without passing the gate.

A sub-agent with no guard of its own would otherwise run any tool once its caller was cleared.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import RunnableConfig
from langchain_core.tracers.context import register_configure_hook

from sayso.agent._compat import prepend_callbacks
from sayso.agent._thread_context import propagate_to_threads
from sayso.gate._storage.threads import get_thread_user
from sayso.gate._validation.arguments import InvalidArguments
from sayso.gate.errors import NotPermitted
from sayso.gate.gate import Gate
from sayso.gate.running_call import RunningCall, get_running_call
from sayso.guard.policy.context import RuleContext

log = logging.getLogger("sayso")

# LangChain adds this handler to every run in the context, whatever config that run is given.
_active_monitor = ContextVar["_ToolMonitor | None"]("sayso_tool_monitor", default=None)
register_configure_hook(_active_monitor, inheritable=True)
propagate_to_threads(_active_monitor)


@contextmanager
def block_ungated_nested_tools(
    gate: Gate, config: RunnableConfig, other_tool_names: Iterable[str] = ()
) -> Iterator[None]:
    """While the running call's tool runs, make guarded tools inside it raise `NotPermitted`.

    The guarded tools are those of `gate` and `other_tool_names`. `config` is changed in place.
    """
    names = frozenset((*gate.tools.specs, *other_tool_names))
    monitor = _ToolMonitor(gate, get_running_call(), names, _active_monitor.get())
    # The tool may pass `config` to a thread that does not inherit this context.
    try:
        with prepend_callbacks(config, monitor, inherit=True), _active_monitor.set(monitor):
            yield
    finally:
        # A thread that the tool started keeps the monitor after the call has ended.
        monitor.has_call_ended = True


class _ToolMonitor(BaseCallbackHandler):
    raise_error = run_inline = True

    def __init__(
        self,
        gate: Gate,
        call: RunningCall,
        guarded_names: frozenset[str],
        parent: _ToolMonitor | None,
    ) -> None:
        self._gate, self._tool, self._guarded_names = gate, call.tool, guarded_names
        self._thread, self._parent = call.thread, parent
        self._tool_run_id: UUID | None = None
        self._has_called_model = self.has_call_ended = False

    def find_gate(self, tool: str) -> Gate | None:
        """Return the gate of the innermost running call that guards `tool`."""
        if tool in self._guarded_names:
            return self._gate
        return self._parent.find_gate(tool) if self._parent else None

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._has_called_model = True

    on_llm_start = on_chat_model_start

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        # An outer call's monitor is inherited through the config, but the innermost one decides.
        if _active_monitor.get() not in (self, None):
            return
        name = serialized["name"]
        if name == self._tool and self._tool_run_id is None and not self.has_call_ended:
            self._tool_run_id = run_id
            return
        gate = self.find_gate(name)
        if gate is None or (
            details.get("tool_call_id") is None
            and self._is_direct_call_allowed(gate, name, details.get("inputs"), input_str)
        ):
            return
        message = (
            f'tool "{name}" was not run: it started inside a call of "{self._tool}" without '
            "passing the guard; add a GuardMiddleware to the sub-agent that calls it"
        )
        log.error("%s", message)
        raise NotPermitted(message)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._tool_run_id:
            self._tool_run_id = None

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_tool_end(None, run_id=run_id)

    def _is_direct_call_allowed(
        self, gate: Gate, name: str, inputs: dict[str, Any] | None, text: str
    ) -> bool:
        """Allow a call from a tool's code if a rule does, or if no rule or model is involved."""
        if (spec := gate.tools.specs.get(name)) is None:
            return not self._has_called_model
        if inputs is None:
            inputs = dict.fromkeys(list(spec.parameters.get("properties", ()))[:1], text)
        try:
            args = gate.tools.validate_arguments(name, inputs).full_args
        except InvalidArguments:
            return False
        with self._gate.store.read() as db:
            user = get_thread_user(db, self._thread)
        context = RuleContext(user, gate.config.get_formats(name))
        rule = gate.config.policy.rule_for(name, args, context)
        return rule.action == "allow" if rule else not self._has_called_model
