"""Builds a guarded agent with `Agent`, `GuardMiddleware` (sync or async) or `GuardNodes`."""

import asyncio

from langchain.agents import create_agent
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from sayso.agent import Agent, GuardMiddleware, GuardNodes, GuardState
from tests.support.payments import PaymentHarness

INTEGRATIONS = ["agent", "middleware", "async middleware", "nodes"]
CONFIG = {"configurable": {"thread_id": "t"}}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


def make_edit_decision(**args):
    return {"type": "edit", "edited_action": {"name": "pay", "args": args}}


def build_custom_graph(nodes, model, state=GuardState):
    builder = StateGraph(state)
    builder.add_node("model", lambda state: {"messages": [model.invoke(nodes.prompt(state))]})
    builder.add_edge(START, "guard")
    builder.add_edge("model", "guard")
    for name in ("guard", "ask", "escalate", "tools"):
        builder.add_node(name, getattr(nodes, name))
        builder.add_conditional_edges(name, nodes.route)
    return builder


def build_guarded_agent(
    integration, model, tools, *, outer=(), inner=(), checkpointer=None, **options
):
    """`outer` and `inner` list the middleware before and after `GuardMiddleware`."""
    if integration == "agent":
        return Agent(model, tools, **options)
    if integration == "nodes":
        nodes = GuardNodes(model, tools, **options)
        agent = nodes.wrap(build_custom_graph(nodes, model).compile(checkpointer))
    else:
        prompt = options.pop("system_prompt", None)
        guard = GuardMiddleware(tools, **options)
        middleware = [*outer, guard, *inner]
        graph = create_agent(
            model, tools, system_prompt=prompt, middleware=middleware, checkpointer=checkpointer
        )
        agent = guard.wrap(graph, asynchronous=integration.startswith("async"))
    agent.model = model
    return agent


class IntegrationHarness(PaymentHarness):
    """A `PaymentHarness` whose agents use `integration`, one of `INTEGRATIONS`."""

    def __init__(self, store_location, integration):
        super().__init__(store_location)
        self.integration = integration

    def invoke_graph(self, agent, graph_input, config=CONFIG):
        """Invoke `agent.graph` directly, as a LangGraph client does, and return its interrupts."""
        if isinstance(graph_input, str):
            graph_input = {"messages": [{"role": "user", "content": graph_input}]}
        if self.integration.startswith("async"):
            state = asyncio.run(agent.graph.ainvoke(graph_input, config))
        else:
            state = agent.graph.invoke(graph_input, config)
        return state.get("__interrupt__", [])

    def resume_graph(self, agent, interrupt, value, config=CONFIG):
        """Resume with `value`, keyed by `interrupt.id`, or unkeyed if `interrupt` is None."""
        command = Command(resume={interrupt.id: value} if interrupt else value)
        return self.invoke_graph(agent, command, config)

    def _construct_agent(self, model, tools, options):
        return build_guarded_agent(self.integration, model, tools, **options)
