"""Every use of a private or undocumented LangGraph or LangChain API.

Each has a test in tests/agent/test_compat.py, and each library has an upper bound for this reason.
"""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool
from langchain_core.tools.base import (
    FILTERED_ARGS,
    _is_injected_arg_type,
    get_all_basemodel_annotations,
)
from langgraph._internal._runnable import RunnableCallable, coerce_to_runnable
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime
from langgraph.types import Command, Durability, Interrupt
from pydantic import BaseModel

from sayso.gate._async_bridge import run_coroutine_blocking
from sayso.gate._storage.checkpoints import get_checkpoint_time
from sayso.gate.errors import StoreError
from sayso.gate.limits import validate_name
from sayso.guard.errors import InputError

if TYPE_CHECKING:
    from langgraph.prebuilt import ToolNode
    from langgraph.pregel import Pregel

CHECKPOINT_TIMEOUT_SECONDS = 60.0
# The parameters that LangChain omits from a tool's schema and from its callbacks' `inputs`.
CALLBACK_PARAMETERS = frozenset(FILTERED_ARGS)

_NULL_TASK_ID = str(UUID(int=0))
_CONSUMED_RESUME_VALUE = {"sayso": "this answer was used"}


# Graphs


def make_untraced_node(run: Callable[..., Any], run_async: Callable[..., Awaitable[Any]]) -> Any:
    """Return a node with a sync and an async form. `RunnableLambda` would add a trace span."""
    return RunnableCallable(run, run_async, trace=False)


def make_untraced_edge(choose_node: Callable[[Any], Any]) -> Any:
    """Return a conditional edge with no trace span, which would cost more than `choose_node`."""
    return coerce_to_runnable(choose_node, name=None, trace=False)


def make_durability_config(durability: Durability) -> RunnableConfig:
    """Return a config that sets a graph's default durability, whoever invokes it."""
    return {"configurable": {"__pregel_durability": durability}}


def iter_graph_parts(graph: Pregel[Any, Any, Any, Any]) -> Iterator[Any]:
    """Yield the state schemas, node runnables and subgraphs of `graph`."""
    yield from getattr(getattr(graph, "builder", None), "schemas", ())
    for node in graph.nodes.values():
        yield from (node.bound, *node.subgraphs)


def get_private_state_marker() -> Any:
    """Return the annotation that hides a middleware's state key from input and output."""
    from langchain.agents.middleware.types import PrivateStateAttr

    return PrivateStateAttr


def list_command_updates(command: Command[Any]) -> Sequence[tuple[str, Any]]:
    """Return `command.update`, whether a dict, pairs, a dataclass or a model, as pairs."""
    return command._update_as_tuples()


def raise_interrupt(interrupt: Interrupt[Any]) -> NoReturn:
    """Pause the graph with a caller-defined interrupt id, which `interrupt()` does not allow."""
    raise GraphInterrupt([interrupt])


# Checkpointers


def is_control_channel(channel: str) -> bool:
    """Return whether a write to `channel` is an interrupt, resume value or error, not output."""
    return channel in WRITES_IDX_MAP


def set_sqlite_lock(saver: Any, lock: AbstractContextManager[Any]) -> None:
    """Make a `SqliteSaver` hold `lock` while it uses its connection."""
    saver.lock = lock


def set_postgres_cursor(saver: Any, open_cursor: Callable[[], AbstractContextManager[Any]]) -> None:
    """Make a `PostgresSaver` run all its statements on cursors from `open_cursor`."""
    saver._cursor = lambda pipeline=False: open_cursor()


# Running tasks


class GraphTask:
    """One run of a node, at one checkpoint of a graph that may be nested in others."""

    def __init__(self, config: RunnableConfig) -> None:
        self._config = config
        self._values: Mapping[str, Any] = config.get("configurable", {})
        self._saver = self._values.get("__pregel_checkpointer")
        self._checkpoint_ids: Mapping[str, str] = self._values.get("checkpoint_map", {})
        self.graph_namespace: str = self._values.get("checkpoint_ns", "").rpartition("|")[0]

    @property
    def id(self) -> str | None:
        """LangGraph's id for the task, which is the same in every run of it."""
        execution_info = get_runtime().execution_info
        return execution_info.task_id if execution_info else None

    @property
    def thread(self) -> str:
        """The thread's name. Raises `InputError` if the graph could not pause safely."""
        if self._saver is None or self._values.get("thread_id") is None:
            raise InputError(
                "a guarded graph interrupts for reviews, so compile it with a checkpointer and "
                'run it with {"configurable": {"thread_id": ...}}'
            )
        if self._values.get("__pregel_durability") == "exit":
            raise InputError(
                'durability="exit" loses executed calls in a crash; use "async" or "sync"'
            )
        return validate_name("a thread's name", str(self._values["thread_id"]))

    @property
    def user(self) -> str | None:
        """The authenticated user, on a LangGraph server that has authentication."""
        return self._values.get("langgraph_auth_user_id") or None

    @property
    def step(self) -> int:
        step: int = self._config["metadata"]["langgraph_step"]
        return step

    @property
    def step_started_at(self) -> float:
        """The time of the outermost graph's checkpoint before this task."""
        return get_checkpoint_time(self._checkpoint_ids[""])

    @property
    def is_checkpoint_explicit(self) -> bool:
        """Whether the caller passed the id of the current checkpoint."""
        checkpoint_id = self._config.get("metadata", {}).get("checkpoint_id")
        return checkpoint_id is not None and checkpoint_id == self._checkpoint_ids.get("")

    @property
    def keyed_resume_values(self) -> Mapping[str, Any]:
        """This run's resume values, by interrupt id."""
        values: Mapping[str, Any] = self._values.get("__pregel_resume_map") or {}
        return values

    @property
    def has_resume_value(self) -> bool:
        return bool(self.keyed_resume_values) or self.read_unkeyed_resume_value() is not None

    def read_unkeyed_resume_value(self, *, consume: bool = False) -> Any:
        """Return the resume value that came with no interrupt id, or None."""
        if self.keyed_resume_values:
            return None
        value = self._values["__pregel_scratchpad"].get_null_resume(consume)
        return None if value == _CONSUMED_RESUME_VALUE else value

    def delete_unkeyed_resume_value(self) -> None:
        """Overwrite the saved value, which LangGraph would pass to each later run of this step."""
        if self._saver and self._values.get("__pregel_resuming") and not self.keyed_resume_values:
            # None resumes no interrupt. LangGraph's server replaces a write only with one of the
            # same encoding, so there the marker stays.
            for value in (_CONSUMED_RESUME_VALUE, None):
                self._call_saver("put_writes", "", [("__resume__", value)], _NULL_TASK_ID)

    def wait_for_checkpoint(self) -> None:
        """Block until the previous step is saved.

        With async durability, a crash could otherwise lose a reply whose call has run, and the
        model would propose the call again.
        """
        if self._saver is None or self._values.get("__pregel_durability") == "sync":
            return
        deadline, delay = time.monotonic() + CHECKPOINT_TIMEOUT_SECONDS, 0.001
        for namespace in self._checkpoint_ids:
            while self._call_saver("get_tuple", namespace) is None:
                if time.monotonic() > deadline:
                    raise StoreError("the graph's checkpointer has not saved the last step")
                time.sleep(delay := min(2 * delay, 0.25))

    def can_serialize(self, value: Any) -> bool:
        """Return whether the graph's checkpointer, if it has one, can serialize `value`."""
        if (serializer := getattr(self._saver, "serde", None)) is not None:
            try:
                serializer.dumps_typed(value)
            except Exception:
                return False
        return True

    def has_raised_interrupt(self, interrupt_id: str) -> bool:
        """Return whether an earlier run of this task ended on the interrupt `interrupt_id`."""
        return any(
            interrupt.id == interrupt_id
            for channel, value in self._list_saved_task_writes()
            if channel == "__interrupt__"
            for interrupt in value
        )

    def has_finished(self) -> bool:
        """Return whether another run has saved this task's output."""
        return any(not is_control_channel(channel) for channel, _ in self._list_saved_task_writes())

    def _list_saved_task_writes(self) -> list[tuple[str, Any]]:
        checkpoint: CheckpointTuple | None = None
        if self._saver:
            checkpoint = self._call_saver("get_tuple", self.graph_namespace)
        writes, own_id = (checkpoint.pending_writes or [] if checkpoint else []), self.id
        return [(channel, value) for task_id, channel, value in writes if task_id == own_id]

    def _call_saver(self, method: str, namespace: str, *args: Any) -> Any:
        """Call the checkpointer's sync or async `method` on the checkpoint of `namespace`."""
        location = {"checkpoint_ns": namespace, "checkpoint_id": self._checkpoint_ids[namespace]}
        config = {**self._config, "configurable": {**self._values, **location}}
        try:
            return getattr(self._saver, method)(config, *args)
        except NotImplementedError:
            return run_coroutine_blocking(getattr(self._saver, f"a{method}")(config, *args))


@contextmanager
def enter_subtask(
    config: RunnableConfig,
    namespace: str,
    *,
    is_resuming: bool,
    resume_values: Sequence[Any],
    keyed_resume_values: Mapping[str, Any],
) -> Iterator[Iterator[int]]:
    """Give a block its own checkpoint namespace and resume values, by changing `config` in place.

    `resume_values` are for the block's `interrupt()` calls, in order, and `keyed_resume_values` for
    its nested graphs. Yields the counter that numbers the `interrupt()` calls.
    """
    outer, interrupt_counter = config["configurable"], count()
    config["configurable"] = outer | {
        "checkpoint_ns": namespace,
        "__pregel_resuming": is_resuming,
        "__pregel_resume_map": keyed_resume_values,
        "__pregel_replay_state": None,
        "__pregel_send": lambda writes: outer["__pregel_send"](
            [write for write in writes if write[0] != "__resume__"]
        ),
        "__pregel_scratchpad": replace(
            outer["__pregel_scratchpad"],
            resume=list(resume_values),
            get_null_resume=lambda consume=False: None,
            interrupt_counter=interrupt_counter.__next__,
            subgraph_counter=count().__next__,
        ),
    }
    context_config = var_child_runnable_config.get() or {}
    try:
        with var_child_runnable_config.set(
            {**context_config, "configurable": config["configurable"]}
        ):
            yield interrupt_counter
    finally:
        config["configurable"] = outer


# Callbacks


def add_node_callback(handler: BaseCallbackHandler) -> None:
    """Add `handler` to every run that the current node starts from now on, if there is a node."""
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        callbacks.add_handler(handler)


@contextmanager
def prepend_callbacks(
    config: RunnableConfig, *handlers: BaseCallbackHandler, inherit: bool = False
) -> Iterator[None]:
    """Add `handlers` to the runs that start under `config`, and with `inherit` to their children.

    `config` is changed in place, because a middleware's `handler` has already captured it.
    """
    original = config.get("callbacks")
    assert isinstance(original, BaseCallbackManager)
    config["callbacks"] = manager = original.copy()
    manager.handlers = [*handlers, *original.handlers]
    if inherit:
        manager.inheritable_handlers = [*handlers, *original.inheritable_handlers]
    try:
        yield
    finally:
        config["callbacks"] = original


def is_internal_model_run(metadata: Mapping[str, Any]) -> bool:
    """Return whether a tool or a middleware started the model run that has `metadata`."""
    return bool({"lc_tool_call_id", "lc_source"} & metadata.keys())


# Chat models


def unwrap_model(model: Any) -> Any:
    """Return the model inside any `bind`, `with_config` and `with_retry` wrappers."""
    while isinstance(model, RunnableBinding):
        model = model.bound
    return model


def get_traced_model_name(model: BaseChatModel) -> str:
    """Return the name that tracing reports for `model`, without calling it."""
    return model._get_ls_params().get("ls_model_name") or model._llm_type


def has_finish_check(model: BaseChatModel) -> bool:
    """Return whether the class of `model` can detect a stream that has no final event."""
    method = getattr(type(model), "_requires_finish_signal", None)
    return method not in (None, BaseChatModel._requires_finish_signal)


def uses_responses_api(model: Any) -> bool:
    """Return whether a `BaseChatOpenAI` calls the Responses API."""
    return bool(model._use_responses_api({}))


def has_anthropic_credentials(model: Any) -> bool:
    """Return whether a `ChatAnthropic` has a key, token or profile, without sending a request."""
    client = model._client
    return bool(client.api_key or client.auth_token or getattr(client, "credentials", None))


# Tools


def get_run_method(tool: BaseTool) -> Callable[..., Any]:
    """Return the method that implements a subclass of `BaseTool`."""
    return tool._run


def has_async_run_method(tool: BaseTool) -> bool:
    return type(tool)._arun is not BaseTool._arun


def get_injected_parameters(tool: BaseTool) -> frozenset[str]:
    """Return the parameters of the tool's function that are annotated as injected."""
    return tool._injected_args_keys


def list_call_id_fields(model: type[BaseModel]) -> list[str]:
    """Return the fields of a tool's `args_schema` that are annotated `InjectedToolCallId`."""
    return [
        name
        for name, annotation in get_all_basemodel_annotations(model).items()
        if _is_injected_arg_type(annotation, injected_type=InjectedToolCallId)
    ]


def parse_tool_input(tool: BaseTool, tool_input: dict[str, Any], call_id: str | None) -> Any:
    """Return `tool_input` as the tool's own validation converts it."""
    return tool._parse_input(tool_input, call_id)


def copy_tool_without_validation(
    tool: BaseTool,
    *,
    get_arguments: Callable[[dict[str, Any], str | None], dict[str, Any]],
    convert_callback_inputs: Callable[[dict[str, Any]], dict[str, Any]],
    wrap_function: Callable[[Callable[..., Any], bool], Callable[..., Any]],
) -> BaseTool:
    """Return a copy of `tool` that does not validate its input.

    Args:
        get_arguments: Returns the function's arguments, given the input and the tool call id.
        convert_callback_inputs: Converts the `inputs` that callbacks receive.
        wrap_function: Decorates each function that implements the tool, given whether it is async.
    """
    # With a JSON Schema, LangChain passes the input through.
    unvalidated = tool.model_copy(update={"args_schema": {"type": "object"}})
    overrides: dict[str, Any] = {
        "_to_args_and_kwargs": lambda tool_input, call_id: unvalidated._to_args_and_kwargs(
            get_arguments(tool_input, call_id), call_id
        ),
        "_filter_injected_args": lambda tool_input: convert_callback_inputs(
            tool._filter_injected_args(tool_input)
        ),
    }
    if isinstance(tool, StructuredTool | Tool):
        is_async_by_name = {"func": False, "coroutine": True}
    else:
        is_async_by_name = {"_run": False} | ({"_arun": True} if has_async_run_method(tool) else {})
    for name, is_async in is_async_by_name.items():
        if (function := getattr(tool, name)) is not None:
            overrides[name] = wrap_function(function, is_async)
    copy = tool.model_copy()
    vars(copy).update(overrides)
    return copy


def inject_tool_arguments(
    node: ToolNode, call: ToolCall, config: RunnableConfig
) -> tuple[ToolCall, RunnableConfig]:
    """Return `call` with the state, store and runtime that its tool takes, and the tool's config.

    The `wrap_tool_call` of `node` must return its request.
    """
    injected = node._injected_args[call["name"]]
    if not (injected.all_injected_keys or injected.runtime):
        return call, config
    (request,) = node.invoke([call], config)["messages"]
    return node._inject_tool_args(call, request.runtime), request.runtime.config
