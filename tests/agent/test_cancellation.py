"""After a cancellation, no model call or tool starts, whichever code would start it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.runnables import Runnable

from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule
from sayso.guard.policy import ToolPolicy
from tests.support.integrations import INTEGRATIONS, build_guarded_agent

CANCELLED_REPLY = "Stopped: the turn was cancelled."
MIDDLEWARE_INTEGRATIONS = ["middleware", "async middleware"]
POLICY = Policy(
    rules=[Rule(tool="work", action="allow")], tools={"work": ToolPolicy(idempotent=True)}
)


class BindableModel(ScriptedModel):
    """`with_fallbacks` keeps its fallbacks only through methods that declare a `Runnable`."""

    def bind_tools(self, tools, **options) -> Runnable:
        return self


@pytest.fixture
def build_agent():
    def build_agent(integration, model, function=str, **options):
        def work() -> str:
            """Do the work."""
            function()
            return "ok"

        options |= {"policy": POLICY, "store": ":memory:", "learn": False}
        return stack.enter_context(build_guarded_agent(integration, model, [work], **options))

    with ExitStack() as stack:
        yield build_agent


@pytest.mark.parametrize("integration", INTEGRATIONS)
@pytest.mark.parametrize("cancelled_in", ["model", "tool"])
@pytest.mark.parametrize("uses_pool", [False, True])
def test_unguarded_sub_agent_after_cancel_starts_nothing(
    build_agent, integration, cancelled_in, uses_pool
):
    events = []

    def record_event(name):
        events.append(name)
        if name == cancelled_in:
            agent.cancel("t", by="ana")

    def send_email() -> str:
        """Send an email."""
        record_event("tool")
        return "sent"

    def get_reply(messages):
        record_event("model")
        return call("send_email") if len(messages) == 1 else "Sent."

    def run_sub_agent():
        invoke = create_agent(ScriptedModel(get_reply), [send_email]).invoke
        if not uses_pool:
            return invoke({"messages": ["Go"]})
        with ThreadPoolExecutor() as pool:
            return pool.submit(invoke, {"messages": ["Go"]}).result()

    agent = build_agent(integration, ScriptedModel([call("work"), "Done."]), run_sub_agent)
    assert agent.send("t", "Go").reply == CANCELLED_REPLY
    assert events == (["model"] if cancelled_in == "model" else ["model", "tool"])


@pytest.mark.parametrize("integration", MIDDLEWARE_INTEGRATIONS)
def test_summarizer_after_cancel_waits_for_next_message(build_agent, integration):
    summarizer = ScriptedModel(lambda _: "Summary.")
    model = ScriptedModel(lambda messages: call("work") if messages[-1].text == "Go" else "Hi.")
    outer = [SummarizationMiddleware(summarizer, trigger=("messages", 3), keep=("messages", 2))]
    agent = build_agent(integration, model, lambda: agent.cancel("t", by="ana"), outer=outer)
    assert agent.send("t", "Go").reply == CANCELLED_REPLY
    assert summarizer.prompts == []
    assert agent.send("t", "Hello").reply == "Hi."
    assert len(summarizer.prompts) == 1


@pytest.mark.parametrize("integration", MIDDLEWARE_INTEGRATIONS)
@pytest.mark.parametrize("position", ["outer", "inner"])
@pytest.mark.parametrize("kind", ["retry", "fallback"])
def test_model_middleware_after_cancel_calls_no_model(build_agent, integration, position, kind):
    def cancel_and_fail(_):
        agent.cancel("t", by="ana")
        raise ConnectionError("reset")

    model = ScriptedModel(cancel_and_fail)
    middleware = (
        ModelRetryMiddleware(initial_delay=0) if kind == "retry" else ModelFallbackMiddleware(model)
    )
    agent = build_agent(integration, model, **{position: [middleware]})
    assert agent.send("t", "Go").reply == CANCELLED_REPLY
    assert len(model.prompts) == 1


@pytest.mark.parametrize("integration", ["agent", "nodes"])
def test_fallback_model_after_cancel_is_not_called(build_agent, integration):
    def cancel_and_fail(_):
        agent.cancel("t", by="ana")
        raise ConnectionError("reset")

    fallback = BindableModel(["Hi."])
    agent = build_agent(integration, BindableModel(cancel_and_fail).with_fallbacks([fallback]))
    assert agent.send("t", "Go").reply == CANCELLED_REPLY
    assert fallback.prompts == []


@pytest.mark.parametrize("integration", MIDDLEWARE_INTEGRATIONS)
def test_tool_retry_after_cancel_does_not_repeat_tool(build_agent, integration):
    attempts = []

    def cancel_and_fail():
        attempts.append(agent.cancel("t", by="ana"))
        raise ConnectionError("reset")

    model, inner = ScriptedModel([call("work"), "Done."]), [ToolRetryMiddleware(initial_delay=0)]
    agent = build_agent(integration, model, cancel_and_fail, inner=inner)
    assert agent.send("t", "Go").reply == CANCELLED_REPLY
    assert len(attempts) == 1


def test_other_agent_inside_cancelled_call_calls_no_model(build_agent):
    other_model = ScriptedModel(["Hi."])
    other_agent = build_agent("agent", other_model)

    def cancel_and_delegate():
        agent.cancel("t", by="ana")
        other_agent.send("other", "Go")

    agent = build_agent("agent", ScriptedModel([call("work"), "Done."]), cancel_and_delegate)
    assert agent.send("t", "Go").reply == CANCELLED_REPLY
    assert other_model.prompts == []
