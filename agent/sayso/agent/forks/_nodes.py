"""The model node and the tool runner of a fork's graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

from sayso.agent._calls.live_tools import LiveTools
from sayso.agent._graph.graph import Node
from sayso.agent._graph.nodes import StateUpdate, get_thread_id
from sayso.agent._messages.conversion import to_conversation, to_langchain_message
from sayso.agent._messages.replies import NOTES_KEY
from sayso.agent.forks._dependencies import Simulator
from sayso.agent.forks._lineage import Lineage
from sayso.audit._fork_settings import ForkSettings
from sayso.gate._digests import compute_call_digest
from sayso.gate._serialization import replace_surrogates, to_jsonable
from sayso.gate.gate import Gate
from sayso.gate.records import EffectRecord
from sayso.gate.running_call import get_running_call
from sayso.guard._message_formats import extract_text
from sayso.guard.errors import InputError

_NOT_RUN_RESULT = "Not run: this is a fork, and no identical call has a recorded result."
_EXHAUSTED_REPLY = "The recording has no more turns of the model."


@dataclass(frozen=True, slots=True)
class ForkModelNode:
    """Calls `live_node` if the fork has a live model, and otherwise repeats recorded replies."""

    gate: Gate
    settings: ForkSettings
    lineage: Lineage
    live_node: Node | None

    def __call__(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        messages, thread = state["messages"], get_thread_id(config)
        if messages[-1].type == "ai":
            return {"messages": []}
        if self.live_node is not None:
            return self.live_node(state, config)
        if self.settings.model is not None:
            raise InputError(
                f'fork "{thread}" requires the live model {self.settings.model}; '
                "pass `agent` or `model`"
            )
        if record := self.lineage.find_next_message(messages, "assistant"):
            reply = to_langchain_message(record)
        else:
            metadata = {NOTES_KEY: {"stopped": True, "exhausted": True}}
            reply = AIMessage(_EXHAUSTED_REPLY, id=str(uuid4()), response_metadata=metadata)
        # The gate records a reply with calls when it checks them.
        if not (record and record.calls):
            self.gate.record_messages(thread, to_conversation([*messages, reply]))
        return {"messages": [reply]}


@dataclass(frozen=True, slots=True)
class ForkToolRunner:
    """Tries, in order: the auditor's result, a live tool, a recorded result, the simulator."""

    settings: ForkSettings
    lineage: Lineage
    live_tools: LiveTools | None
    simulator: Simulator | None

    def __call__(self, tool_call: ToolCall, config: RunnableConfig) -> ToolMessage | EffectRecord:
        call = get_running_call()
        if (content := self.settings.results.get(call.id)) is not None:
            return EffectRecord(call=call.id, state="done", content=content, served="changed")
        if self.live_tools and call.tool in self.settings.live_tools:
            return self.live_tools(tool_call, config)
        args = call.input.args
        if result := self.lineage.find_result(call.id, compute_call_digest(call.tool, args)):
            return result.model_copy(update={"served": result.served or "recorded"})
        if self.simulator and (value := self.simulator(call.tool, args)) is not None:
            content = replace_surrogates(extract_text(to_jsonable(value)))
            return EffectRecord(call=call.id, state="done", content=content, served="simulated")
        return EffectRecord(call=call.id, state="refused", content=_NOT_RUN_RESULT, error=True)
