"""The guard's nodes and their routing, for a `StateGraph` that the user builds."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, NotRequired, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph import MessagesState
from langgraph.types import Command

from sayso.agent._calls.live_tools import make_tool_invoker
from sayso.agent._calls.orphans import close_orphaned_calls
from sayso.agent._calls.tool_outputs import (
    extract_commands,
    get_tool_message,
    make_artifacts_serializable,
)
from sayso.agent._compat import GraphTask, add_node_callback
from sayso.agent._graph.graph import make_sync_and_async_node
from sayso.agent._graph.model_node import get_model_name
from sayso.agent._graph.nodes import CallNodes, StateUpdate, get_thread_id, route_open_calls
from sayso.agent._graph.state import OpenCall
from sayso.agent._messages.conversion import to_conversation
from sayso.agent._messages.replies import (
    apply_edits_and_order_results,
    find_unanswered_reply_index,
    get_notes,
    is_truncated_text_reply,
    sanitize_ai_message,
)
from sayso.agent._model.client import ModelClient
from sayso.agent._model.reply_ids import REPLY_ID_DEDUPLICATOR, ReplyIdDeduplicator
from sayso.agent._model.reply_origin import add_origin_notes, is_from_parent_agent
from sayso.agent._model.step import build_stop_reply_if_needed, record_replies_if_final
from sayso.agent._model.stream_checks import (
    STREAM_ANNOTATOR,
    add_model_callback,
    is_stop_reason_optional,
)
from sayso.agent._providers.capabilities import Capabilities
from sayso.agent._providers.names import decode_reply_tool_names, make_tools_provider_compatible
from sayso.agent._providers.prompts import render_prompt
from sayso.agent._tools.registry import ToolLike, get_langchain_tools
from sayso.agent.integrations.adapter import Adapter, AdapterOptions
from sayso.guard.errors import InputError


class GuardState(MessagesState):
    """The state keys that `GuardNodes` needs. Add your own in a subclass."""

    open_calls: NotRequired[list[OpenCall]]


class GuardNodes(Adapter):
    """The nodes `guard`, `ask`, `escalate` and `tools`, for a graph of your own.

    Add edges from the start and from the model node to `guard`, and follow each of the four with
    `route`. The model node is the attribute `model`, or your own.

    Args:
        model: The chat model that proposes the calls.
        tools: The tools to guard and run.
        system_prompt: Precedes the conversation, for the model and for the guard.
        model_name: The name under which certificates cover the model, if not its own.
        **options: As `Agent` takes them.

    Raises:
        InputError: A tool is invalid, or the policy names a tool or argument that does not exist.
    """

    def __init__(
        self,
        model: BaseChatModel,
        tools: Iterable[ToolLike],
        *,
        system_prompt: str | None = None,
        model_name: str | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        model_name = get_model_name(model) if model_name is None else model_name
        super().__init__(tools, model_name, options)
        add_model_callback(model, STREAM_ANNOTATOR)
        add_model_callback(model, REPLY_ID_DEDUPLICATOR)
        self._invoke_tool = make_tool_invoker(self.gate)
        self._get_client = cache(partial(ModelClient, model, self.gate))
        self._capabilities = Capabilities.from_model(model, can_retry=False)
        self._stop_reason_optional = is_stop_reason_optional(model)
        self._system = [SystemMessage(system_prompt, id="system")] if system_prompt else []
        self._nodes = CallNodes(self.gate, self._invoke_tool, self._system)
        self.model = make_sync_and_async_node(self._call_model)
        self.guard = make_sync_and_async_node(self._sanitize_reply_and_check_calls)
        self.ask = make_sync_and_async_node(self._nodes.wait_for_user)
        self.escalate = make_sync_and_async_node(self._nodes.wait_for_reviewer)
        self.tools = make_sync_and_async_node(self._run_calls)

    def prompt(self, state: Mapping[str, Any]) -> list[BaseMessage]:
        """Build the input for your own model node.

        Args:
            state: The graph's state.

        Returns:
            The system prompt and the conversation, in which each call has the arguments that ran
            and is followed by its result.
        """
        add_node_callback(STREAM_ANNOTATOR)
        add_node_callback(ReplyIdDeduplicator(state["messages"]))
        messages = apply_edits_and_order_results([*self._system, *state["messages"]])
        return render_prompt(messages, self._capabilities)

    def list_tools(self) -> list[BaseTool]:
        """Return the current tools under names that providers accept, for `bind_tools`."""
        return make_tools_provider_compatible(get_langchain_tools(self.gate).tools.values())

    @staticmethod
    def route(state: GuardState) -> Literal["model", "tools", "ask", "escalate", "__end__"]:
        """Choose the node that follows `guard`, `ask`, `escalate` or `tools`.

        Args:
            state: The graph's state.

        Returns:
            The next node's name.
        """
        if state.get("open_calls"):
            return route_open_calls(state)
        last = state["messages"][-1]
        return (
            "__end__"
            if isinstance(last, AIMessage) and not is_truncated_text_reply(last)
            else "model"
        )

    def _call_model(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        history = [*self._system, *state["messages"]]
        *replies, last = self._get_client().generate_replies(get_thread_id(config), history, config)
        # The guard node sanitizes only a reply that has no origin.
        last = add_origin_notes(last, [*state["messages"], *replies], GraphTask(config))
        return {"messages": [*replies, last]}

    def _sanitize_reply_and_check_calls(
        self, state: Mapping[str, Any], config: RunnableConfig
    ) -> StateUpdate:
        """Sanitize a new reply, then check its calls or record the conversation."""
        task, messages, new_messages = GraphTask(config), list(state["messages"]), []
        thread, reply = task.thread, messages[-1]
        if isinstance(reply, AIMessage) and "place" not in get_notes(reply):
            messages[-1] = self._sanitize_reply(reply, messages[:-1], task)
            if messages[-1] != reply:
                new_messages.append(messages[-1])
        update: StateUpdate = {"open_calls": []}
        index = find_unanswered_reply_index(messages)
        if index is None or is_from_parent_agent(messages[index], task):
            conversation = to_conversation([*self._system, *messages])
            self.gate.record_messages(thread, conversation, task.user)
            close_orphaned_calls(self.gate.store, task)
            if is_truncated_text_reply(messages[-1]):
                new_messages += self._stop_turn_if_needed(thread, messages)
        else:
            update = self._nodes.check_calls({"messages": messages}, config)
        self.gate.schedule_background_tasks()
        return {**update, "messages": new_messages}

    def _sanitize_reply(
        self, reply: AIMessage, earlier: Sequence[BaseMessage], task: GraphTask
    ) -> AIMessage:
        reply = decode_reply_tool_names(reply, self.gate.tools.specs)
        reply = sanitize_ai_message(reply, earlier, stop_reason_optional=self._stop_reason_optional)
        return add_origin_notes(reply, earlier, task) if reply.tool_calls else reply

    def _run_calls(self, state: Mapping[str, Any], config: RunnableConfig) -> Any:
        """Run the cleared calls, and return the state update with the tools' own commands."""
        if not state.get("open_calls"):
            raise InputError("`tools` must follow the guard node, in a graph with a GuardState")
        commands: list[Command[Any]] = []

        def invoke_tool(call: ToolCall, config: RunnableConfig) -> ToolMessage:
            output = self._invoke_tool(call, config)
            commands.extend(
                make_artifacts_serializable(extract_commands(output, call["id"]), GraphTask(config))
            )
            return get_tool_message(output, call)

        update = CallNodes(self.gate, invoke_tool).run_calls(state, config)
        if not update["open_calls"]:
            messages = [*state["messages"], *update["messages"]]
            update["messages"] += self._stop_turn_if_needed(GraphTask(config).thread, messages)
        return [Command(update=update), *commands] if commands else update

    def _stop_turn_if_needed(self, thread: str, messages: Sequence[BaseMessage]) -> list[AIMessage]:
        """Record and return a stop reply, if the user's model node must not run again."""
        history = [*self._system, *messages]
        if (reply := build_stop_reply_if_needed(self.gate, thread, history)) is None:
            return []
        record_replies_if_final(self.gate, thread, history, [reply])
        return [reply]
