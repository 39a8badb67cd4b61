"""Each private LangGraph and LangChain API that sayso uses behaves as `_compat` expects."""

import asyncio
import sqlite3
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from threading import Event
from typing import Annotated, Any, NotRequired, TypedDict
from unittest.mock import MagicMock

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentState, SummarizationMiddleware, before_model
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, Interrupt, interrupt

from sayso.agent import _compat
from sayso.agent._compat import GraphTask
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import InputError

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    value: Any


class RunRecorder(BaseCallbackHandler):
    def __init__(self):
        self.chain_names, self.model_metadata, self.tool_inputs = [], [], []

    def on_chain_start(self, *_, name, **__):
        self.chain_names.append(name)

    def on_chat_model_start(self, *_, metadata, **__):
        self.model_metadata.append(metadata)

    def on_tool_start(self, *_, inputs, **__):
        self.tool_inputs.append(inputs)


class SyncTool(BaseTool):
    name: str = "echo"
    description: str = "Echo."

    def _run(self, amount: int):
        return amount


class AsyncTool(SyncTool):
    async def _arun(self, amount: int):
        return amount


@tool
def pay(
    amount: int,
    state: Annotated[dict, InjectedState],
    call_id: Annotated[str, InjectedToolCallId],
) -> str:
    """Pay."""
    return f"{amount} {state['value']}"


def build_graph(function, checkpointer=None):
    """Return a graph whose one node stores `function(config)` under "value"."""
    builder = StateGraph(State)
    builder.add_node("node", lambda state, config: {"value": function(config)})
    return builder.add_edge(START, "node").compile(checkpointer or InMemorySaver())


def run_in_node(function, config=CONFIG, **options):
    return build_graph(function).invoke({"value": 1}, config, **options)["value"]


def build_paused_graph(function, checkpointer=None):
    """Return a graph that has paused once, and calls `function(task)` when it is resumed."""
    runs = []

    def run_node(config):
        runs.append(config)
        if len(runs) == 1:
            _compat.raise_interrupt(Interrupt("Pay?", id="a" * 32))
        return function(GraphTask(config))

    graph = build_graph(run_node, checkpointer)
    graph.invoke({}, CONFIG)
    return graph


def test_untraced_node_and_edge_add_no_span():
    async def run_async(state):
        return {"value": "async"}

    builder = StateGraph(State).add_edge(START, "node")
    builder.add_node("node", _compat.make_untraced_node(lambda _: {"value": "sync"}, run_async))
    graph = builder.add_conditional_edges(
        "node", _compat.make_untraced_edge(lambda _: END)
    ).compile()
    recorder = RunRecorder()
    assert graph.invoke({}, {"callbacks": [recorder]}) == {"value": "sync"}
    assert recorder.chain_names == ["LangGraph", "node"]
    assert asyncio.run(graph.ainvoke({})) == {"value": "async"}


def test_durability_config_sets_graph_default():
    graph = build_graph(lambda config: None).with_config(_compat.make_durability_config("exit"))
    graph.invoke({}, CONFIG)
    assert len(list(graph.get_state_history(CONFIG))) == 1


def test_iter_graph_parts_yields_schemas_and_subgraphs():
    subgraph = build_graph(str)
    graph = StateGraph(State).add_node("inner", subgraph).add_edge(START, "inner").compile()
    parts = list(_compat.iter_graph_parts(graph))
    assert State in parts
    assert subgraph in parts


def test_private_state_marker_hides_key_from_output():
    class PrivateState(AgentState):
        secret: NotRequired[Annotated[int, _compat.get_private_state_marker()]]

    middleware = before_model(state_schema=PrivateState)(lambda state, runtime: {"secret": 1})
    agent = create_agent(
        ScriptedModel(["Hi."]), middleware=[middleware], checkpointer=InMemorySaver()
    )
    assert "secret" not in agent.invoke({"messages": ["Hi"]}, CONFIG)
    assert agent.checkpointer.get(CONFIG)["channel_values"]["secret"] == 1


def test_list_command_updates_reads_dataclass():
    @dataclass
    class Update:
        value: int

    assert list(_compat.list_command_updates(Command(update=Update(1)))) == [("value", 1)]


def test_raise_interrupt_keeps_its_id():
    (pending,) = build_paused_graph(str).get_state(CONFIG).interrupts
    assert pending.id == "a" * 32


@pytest.mark.parametrize("channel", ["__interrupt__", "__resume__", "__error__", "messages"])
def test_is_control_channel_excludes_state_keys(channel):
    assert _compat.is_control_channel(channel) == (channel != "messages")


def test_set_sqlite_lock_is_held_by_saver():
    lock = MagicMock()
    with closing(sqlite3.connect(":memory:")) as connection:
        _compat.set_sqlite_lock(saver := SqliteSaver(connection), lock)
        saver.get_tuple(CONFIG)
    lock.__enter__.assert_called()


def test_set_postgres_cursor_receives_statements():
    cursor = MagicMock()
    _compat.set_postgres_cursor(saver := PostgresSaver(None), lambda: nullcontext(cursor))
    saver.delete_thread("t")
    assert cursor.execute.call_args.args[1] == ("t",)


def test_task_in_node_reads_thread_user_and_step():
    config = {"configurable": {"thread_id": "t", "langgraph_auth_user_id": "ana"}}
    assert run_in_node(lambda config: GraphTask(config).thread) == "t"
    assert run_in_node(lambda config: GraphTask(config).user, config) == "ana"
    assert run_in_node(lambda config: GraphTask(config).step) == 1


def test_task_step_started_at_is_unix_time():
    start_time = time.time()
    step_time = run_in_node(lambda config: GraphTask(config).step_started_at)
    assert start_time - 1 <= step_time <= time.time() + 1


def test_task_in_subgraph_has_namespace():
    subgraph = build_graph(lambda config: GraphTask(config).graph_namespace)
    assert run_in_node(lambda config: GraphTask(config).graph_namespace) == ""
    assert run_in_node(lambda config: subgraph.invoke({})["value"]).startswith("node:")


def test_task_with_exit_durability_raises_input_error():
    with pytest.raises(InputError, match="durability"):
        run_in_node(lambda config: GraphTask(config).thread, durability="exit")


@pytest.mark.parametrize("is_explicit", [False, True])
def test_task_detects_explicit_checkpoint(is_explicit):
    graph = build_paused_graph(lambda task: task.is_checkpoint_explicit)
    config = graph.get_state(CONFIG).config if is_explicit else CONFIG
    assert graph.invoke(Command(resume="yes"), config)["value"] is is_explicit


def test_task_reads_keyed_resume_values():
    graph = build_paused_graph(lambda task: dict(task.keyed_resume_values))
    assert graph.invoke(Command(resume={"a" * 32: "yes"}), CONFIG)["value"] == {"a" * 32: "yes"}


def test_task_consumes_unkeyed_resume_value_once():
    graph = build_paused_graph(
        lambda task: [task.read_unkeyed_resume_value(consume=True) for _ in range(2)]
    )
    assert graph.invoke(Command(resume="yes"), CONFIG)["value"] == ["yes", None]


@pytest.mark.parametrize(("deletes", "expected"), [(False, "yes"), (True, None)])
def test_task_deleted_resume_value_is_absent_from_next_run(deletes, expected):
    values, saved = [], Event()

    class NotifyingSaver(InMemorySaver):
        def put_writes(self, config, writes, *args, **kwargs):
            super().put_writes(config, writes, *args, **kwargs)
            if ("__resume__", "yes") in writes:
                saved.set()

    def pause_again(task):
        values.append(task.read_unkeyed_resume_value())
        assert saved.wait(30)
        if deletes:
            task.delete_unkeyed_resume_value()
        _compat.raise_interrupt(Interrupt("Pay?", id="b" * 32))

    graph = build_paused_graph(pause_again, NotifyingSaver())
    graph.invoke(Command(resume="yes"), CONFIG)
    graph.invoke(None, CONFIG)
    assert values == ["yes", expected]


def test_task_resumed_after_interrupt_sees_earlier_writes():
    def read_writes(task):
        return {
            "raised": task.has_raised_interrupt("a" * 32),
            "raised_other": task.has_raised_interrupt("b" * 32),
            "finished": task.has_finished(),
        }

    value = build_paused_graph(read_writes).invoke(None, CONFIG)["value"]
    assert value == {"raised": True, "raised_other": False, "finished": False}


def test_task_wait_for_checkpoint_returns_once_it_is_saved():
    class SlowSaver(InMemorySaver):
        def put(self, *args):
            time.sleep(0.05)
            return super().put(*args)

    def get_saved_step(config):
        GraphTask(config).wait_for_checkpoint()
        return saver.get_tuple(CONFIG).metadata["step"]

    saver = SlowSaver()
    assert build_graph(get_saved_step, saver).invoke({}, CONFIG)["value"] == 0


@pytest.mark.parametrize(("value", "expected"), [({"a": 1}, True), (object(), False)])
def test_task_can_serialize_uses_serializer(value, expected):
    assert run_in_node(lambda config: GraphTask(config).can_serialize(value)) is expected


def test_enter_subtask_supplies_resume_values_and_namespace():
    subgraph = build_graph(lambda config: GraphTask(config).graph_namespace)

    def run_subtask(config):
        with _compat.enter_subtask(
            config, "node:call", is_resuming=False, resume_values=["yes"], keyed_resume_values={}
        ) as counter:
            answer, namespace = interrupt("Pay?"), subgraph.invoke({})["value"]
        return {"answer": answer, "namespace": namespace, "count": next(counter)}

    assert run_in_node(run_subtask) == {"answer": "yes", "namespace": "node:call", "count": 1}


def test_add_node_callback_reaches_later_model_call():
    recorder = RunRecorder()

    def call_model(config):
        _compat.add_node_callback(recorder)
        ScriptedModel(["Hi."]).invoke("Hi")

    run_in_node(call_model)
    assert len(recorder.model_metadata) == 1


@pytest.mark.parametrize(("inherit", "expected_count"), [(False, 1), (True, 2)])
def test_prepend_callbacks_applies_only_inside_block(inherit, expected_count):
    recorder, model = RunRecorder(), ScriptedModel(["Hi."])

    def call_models(config):
        with _compat.prepend_callbacks(config, recorder, inherit=inherit):
            model.invoke("Hi", config)
            RunnableLambda(model.invoke).invoke("Hi", config)
        model.invoke("Hi", config)

    run_in_node(call_models)
    assert len(recorder.model_metadata) == expected_count


def test_is_internal_model_run_detects_tools_and_middleware():
    def ask_expert() -> str:
        """Ask another model."""
        return ScriptedModel(["Yes."], model_name="tool").invoke("Well?").text

    summarizer = ScriptedModel(["Summary."], model_name="summarizer")
    middleware = SummarizationMiddleware(summarizer, trigger=("messages", 3), keep=("messages", 2))
    model, recorder = ScriptedModel([call("ask_expert"), "Done."]), RunRecorder()
    agent = create_agent(model, [ask_expert], middleware=[middleware])
    agent.invoke({"messages": ["Go"]}, {"callbacks": [recorder]})
    is_internal = {
        metadata["ls_model_name"]: _compat.is_internal_model_run(metadata)
        for metadata in recorder.model_metadata
    }
    assert is_internal == {"scripted": False, "tool": True, "summarizer": True}


def test_unwrap_model_removes_bindings():
    model = ScriptedModel([])
    assert _compat.unwrap_model(model.bind(stop=["."]).with_config(tags=["a"])) is model


def test_get_traced_model_name_matches_callback_metadata():
    model, recorder = ScriptedModel(["Hi."], model_name="large"), RunRecorder()
    model.invoke("Hi", {"callbacks": [recorder]})
    assert _compat.get_traced_model_name(model) == recorder.model_metadata[0]["ls_model_name"]


def test_has_finish_check_is_true_only_for_provider_class():
    assert _compat.has_finish_check(ChatOpenAI(model="gpt", api_key="none"))
    assert not _compat.has_finish_check(ScriptedModel([]))


@pytest.mark.parametrize("expected", [False, True])
def test_uses_responses_api_follows_model_setting(expected):
    model = ChatOpenAI(model="gpt", api_key="none", use_responses_api=expected)
    assert _compat.uses_responses_api(model) is expected


@pytest.mark.parametrize("api_key", ["", "key"])
def test_has_anthropic_credentials_follows_api_key(api_key, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    model = ChatAnthropic(model="claude", api_key=api_key)
    assert _compat.has_anthropic_credentials(model) is bool(api_key)


def test_callback_parameters_are_omitted_from_schema():
    @tool
    def notify(text: str, callbacks: list, run_manager: str) -> None:
        """Notify."""

    assert notify.args.keys() == {"text"}
    assert {"callbacks", "run_manager"} == _compat.CALLBACK_PARAMETERS


def test_run_method_accessors_read_tool_subclass():
    assert _compat.get_run_method(SyncTool())(5) == 5
    assert not _compat.has_async_run_method(SyncTool())
    assert _compat.has_async_run_method(AsyncTool())


def test_injected_parameter_accessors_read_annotations():
    assert _compat.get_injected_parameters(pay) == {"state", "call_id"}
    assert _compat.list_call_id_fields(pay.args_schema) == ["call_id"]


def test_parse_tool_input_converts_values():
    parsed = _compat.parse_tool_input(pay, {"amount": "5", "state": {}}, "c")
    assert parsed == {"amount": 5, "state": {}, "call_id": "c"}


@pytest.mark.parametrize(
    "original", [SyncTool(), tool("echo", description="Echo.")(SyncTool()._run)]
)
def test_copy_tool_without_validation_skips_validation(original):
    recorder = RunRecorder()
    overridden = _compat.copy_tool_without_validation(
        original,
        get_arguments=lambda tool_input, call_id: {"amount": "five"},
        convert_callback_inputs=lambda inputs: inputs | {"converted": True},
        wrap_function=lambda function, is_async: lambda **kwargs: f"<{function(**kwargs)}>",
    )
    assert overridden.invoke({"amount": 5}, {"callbacks": [recorder]}) == "<five>"
    assert recorder.tool_inputs == [{"amount": 5, "converted": True}]
    assert original.invoke({"amount": 5}) == 5


def test_inject_tool_arguments_adds_state():
    node = ToolNode([pay], wrap_tool_call=lambda request, _: request)
    tool_call = {"type": "tool_call", "name": "pay", "args": {"amount": 5}, "id": "c"}

    def invoke_tool(config):
        return pay.invoke(*_compat.inject_tool_arguments(node, tool_call, config)).text

    assert run_in_node(invoke_tool) == "5 1"
