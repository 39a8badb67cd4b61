"""The steps that take a LangChain tool call through the gate, for every integration."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.types import Command

from sayso.agent._calls.interrupts import interrupt_for_review
from sayso.agent._calls.nested_runs import block_ungated_nested_tools
from sayso.agent._calls.tool_outputs import get_tool_message, make_artifacts_serializable
from sayso.agent._calls.tool_scope import enter_tool_scope
from sayso.agent._cancellation import CancellationMonitor
from sayso.agent._compat import GraphTask, prepend_callbacks
from sayso.agent._messages.conversion import to_conversation, to_effect_record
from sayso.agent._messages.replies import build_tool_message
from sayso.gate import CallStatus, Gate
from sayso.gate.events import Answered
from sayso.gate.records import EffectRecord
from sayso.gate.running_call import RunningCall

ToolOutput = ToolMessage | Command[Any] | list[ToolMessage | Command[Any]]
InvokeTool = Callable[[ToolCall, RunnableConfig], ToolOutput | EffectRecord]


class CallDriver:
    """Checks, pauses, runs and reports the calls of `thread`, in the task that has `config`."""

    def __init__(self, gate: Gate, thread: str, config: RunnableConfig) -> None:
        # A copy, since a tool that outlives its timeout leaves its changes in the original.
        self._gate, self._thread, self._config = gate, thread, config.copy()

    def check_calls(
        self,
        messages: Sequence[BaseMessage],
        call_ids: Mapping[int, str] | None = None,
        model_name: str | None = None,
    ) -> list[CallStatus]:
        """Store and stream a verdict for the calls of `messages[-1]`. See `Gate.check_calls`."""
        GraphTask(self._config).wait_for_checkpoint()
        return self._gate.check_calls(
            self._thread,
            to_conversation(messages),
            call_ids,
            model_name=model_name,
            on_verdict=get_stream_writer(),
        )

    def wait_for_reviews(self, status: CallStatus) -> CallStatus:
        """Interrupt the graph until the call has no pending review, and return its new status."""
        while status.review_id:
            interrupt_for_review(self._gate.queue, status.review_id, self._config)
            status = self._gate.get_call(status.id)
        return status

    def run_call(
        self,
        call_id: str,
        call: ToolCall,
        invoke_tool: InvokeTool,
        tool_config: RunnableConfig,
        other_tool_names: Iterable[str] = (),
    ) -> tuple[CallStatus, ToolOutput | None]:
        """Run a cleared call at most once, with the arguments that the gate cleared.

        `tool_config` is changed in place while the tool runs. `other_tool_names` are guarded tools
        that the gate may not have yet. Returns the call's status, and the tool's output if it
        returned one in this run.
        """
        gate, outputs = self._gate, list[ToolOutput]()

        def run_tool(running: RunningCall) -> EffectRecord:
            cleared: ToolCall = {**call, "name": running.tool, "args": running.input.raw_args}
            with (
                enter_tool_scope(gate.store, tool_config),
                block_ungated_nested_tools(gate, tool_config, other_tool_names),
                CancellationMonitor(
                    gate.store, self._thread, skip_first_check=True
                ).activate() as monitor,
                prepend_callbacks(tool_config, monitor, inherit=True),
            ):
                output = invoke_tool(cleared, tool_config)
            if isinstance(output, EffectRecord):
                return output
            outputs.append(output)
            return to_effect_record(running.id, get_tool_message(output, call))

        status = gate.run_call(self._thread, call_id, run_tool)
        return status, outputs[0] if outputs else None

    def report_result(self, call: ToolCall, status: CallStatus) -> ToolMessage:
        """Stream the result of a call that has ended, and return its tool message."""
        assert status.result is not None
        message: ToolMessage = make_artifacts_serializable(
            build_tool_message(call, status), GraphTask(self._config)
        )
        event = Answered(status.id, call["name"], status.result.state, str(message.text))
        get_stream_writer()(event)
        return message
