"""Assembles the agent's graph for a fork, from the fork's stored settings."""

from functools import partial
from typing import NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.tools import StructuredTool

from sayso.agent._calls.live_tools import LiveTools
from sayso.agent._graph.graph import build_graph
from sayso.agent._graph.model_node import ModelNode, get_model_name
from sayso.agent._graph.nodes import CallNodes
from sayso.agent._graph.runner import Runner
from sayso.agent._messages.conversion import to_langchain_message
from sayso.agent._tools.registry import LangChainTools, get_langchain_tools
from sayso.agent.forks._dependencies import ForkDependencies
from sayso.agent.forks._evaluator import ForkEvaluator
from sayso.agent.forks._grants import ForkGrantFinder
from sayso.agent.forks._lineage import Lineage
from sayso.agent.forks._nodes import ForkModelNode, ForkToolRunner
from sayso.agent.forks._usage import ForkUsage
from sayso.audit._fork_settings import parse_fork_settings
from sayso.audit._thread_log import ThreadLog
from sayso.audit.thread_replay._recorded_tools import RecordedTools
from sayso.gate._evaluation import CallEvaluator
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread
from sayso.gate._usage.meter import UsageMeter
from sayso.gate.config import AgentConfig
from sayso.gate.errors import NotFound
from sayso.gate.gate import Gate
from sayso.gate.learning.repository import GuardRepository


class LoadedFork(NamedTuple):
    runner: Runner
    lineage: Lineage


def load_fork(store: Store, thread: str, dependencies: ForkDependencies) -> LoadedFork:
    """Build a runner for the fork `thread`. It has no checkpoints: each run starts from the log."""
    with store.read() as db:
        row = get_thread(db, thread)
    if row.erased_at is not None:
        raise NotFound(f'thread "{thread}" was erased')
    settings, lineage = parse_fork_settings(row), Lineage(store, row)
    live_gate, live_tools, model = dependencies.live_gate, None, dependencies.model
    meter = UsageMeter(ForkUsage(row, lineage))
    evaluator: CallEvaluator
    if settings.live_tools:
        live_gate = dependencies.require_live_gate(row.agent, settings.live_tools)
        evaluator, live_tools = live_gate.learner.evaluator, get_langchain_tools(live_gate)
        gate = Gate.create_for_forks(store, live_gate.config, live_tools, evaluator, meter=meter)
    else:
        config = store.get_config(settings.setup)
        tools = RecordedTools(config, live_gate.tools if live_gate else None)
        for log in reversed(lineage.logs):
            tools.load_recorded_validations(log, log.calls.values())
        evaluator = ForkEvaluator(GuardRepository(store, row.agent), settings, lineage)
        grant_finder = ForkGrantFinder(store, lineage)
        gate = Gate.create_for_forks(store, config, tools, evaluator, grant_finder, meter)
    live_node = None
    if model is not None and get_model_name(model) == settings.model:
        # A model is bound to the LangChain tools of its node's gate.
        model_tools = live_tools or _build_schema_only_tools(gate.config)
        model_gate = Gate.create_for_forks(store, gate.config, model_tools, evaluator)
        model_gate.model_timeout_seconds = (live_gate or gate).model_timeout_seconds
        live_node = ModelNode(model, model_gate)
    tool_runner = ForkToolRunner(
        settings, lineage, LiveTools(live_tools) if live_tools else None, dependencies.simulator
    )
    model_node = ForkModelNode(gate, settings, lineage, live_node)
    graph = build_graph(model_node, CallNodes(gate, tool_runner), None)
    return LoadedFork(Runner(graph, gate, load_history=partial(load_conversation, store)), lineage)


def load_conversation(store: Store, fork_id: str) -> list[BaseMessage]:
    """Return the conversation that `fork_id` copied, followed by all its later messages."""
    log = ThreadLog.read(store, fork_id)
    settings = parse_fork_settings(log.thread)
    steps = [*settings.conversation, *(step for step in log.messages if step > settings.copied)]
    return [to_langchain_message(log.messages[step]) for step in steps]


def _build_schema_only_tools(config: AgentConfig) -> LangChainTools:
    """Return the tools of `config` with their schemas, and with no functions."""
    return LangChainTools(
        StructuredTool(name=name, description=spec.description, args_schema=spec.parameters)
        for name, spec in config.tools.items()
    )
