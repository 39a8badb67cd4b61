"""Streams, async methods and tracing, in every integration."""

import asyncio
from contextlib import closing

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from sayso.agent import Decision, ThreadPaused, Turn
from sayso.agent.testing import call
from sayso.gate.events import Answered, Judged, Token
from sayso.guard import Rule
from tests.support.payments import ALLOW, PAY, get_tool_messages


@pytest.fixture(params=["stream", "astream"])
def collect_stream(request):
    async def collect_async(events):
        return [event async for event in events]

    def collect_stream(agent, *args, **options):
        events = getattr(agent, request.param)(*args, **options)
        return list(events) if request.param == "stream" else asyncio.run(collect_async(events))

    return collect_stream


def test_stream_yields_verdict_result_tokens_and_turn_in_order(integration_harness, collect_stream):
    agent = integration_harness.build_agent([PAY, "All done."])
    verdict_event, turn = collect_stream(agent, "t", "Pay")
    assert type(verdict_event) is Judged
    assert verdict_event.verdict.route == "ask"
    with pytest.raises(ThreadPaused):
        collect_stream(agent, "t", "Hello?")
    agent.queue.decide(turn.pending[0].id, Decision("approve", "ana"))
    events = collect_stream(agent, "t")
    assert [type(event) for event in events] == [Answered, Token, Token, Turn]
    assert events[1].text + events[2].text == events[3].reply == "All done."


def test_stream_closed_early_finishes_run(integration_harness):
    agent = integration_harness.build_agent([PAY, "Done."], ALLOW)
    with closing(agent.stream("t", "Pay")) as events:
        next(events)
    assert agent.resume("t").reply == "Done."
    assert len(integration_harness.payments) == 1


def test_stream_config_reaches_model_and_tools(integration_harness, collect_stream):
    def get_tenant(config: RunnableConfig) -> str:
        """Return the tenant."""
        return config["configurable"]["tenant"]

    def flatten_runs(run):
        return [
            run,
            *(descendant for child in run.child_runs for descendant in flatten_runs(child)),
        ]

    tracer = RunCollectorCallbackHandler()
    config = {
        "callbacks": [tracer],
        "tags": ["eu"],
        "metadata": {"ticket": 7},
        "run_name": "support",
    }
    agent = integration_harness.build_agent(
        [call("get_tenant"), "Done."],
        Rule(tool="get_tenant", action="allow"),
        extra_tools=[get_tenant],
    )
    collect_stream(agent, "t", "Who?", config=config | {"configurable": {"tenant": "acme"}})
    (root,) = tracer.traced_runs
    leaves = [run for run in flatten_runs(root) if run.run_type != "chain"]
    assert root.name == "support"
    assert [run.run_type for run in leaves] == ["llm", "tool", "llm"]
    assert all("eu" in run.tags and run.metadata["ticket"] == 7 for run in leaves)
    assert get_tool_messages(agent) == ["acme"]


def test_aapprove_runs_async_tools_concurrently_on_caller_loop(integration_harness):
    async def approve_concurrently():
        barrier = asyncio.Barrier(2)

        async def wait_at_barrier() -> str:
            """Wait for the call of the other thread."""
            await barrier.wait()
            return "caller loop" if asyncio.get_running_loop() is loop else "other loop"

        loop = asyncio.get_running_loop()
        agent = integration_harness.build_agent(
            [call("wait_at_barrier"), "Done."], extra_tools=[wait_at_barrier]
        )
        for thread in "ab":
            await agent.asend(thread, "Go")
        reviews = await agent.apending()
        await asyncio.gather(*(agent.aapprove(review.id, by="ana") for review in reviews))
        return get_tool_messages(agent)

    assert asyncio.run(approve_concurrently()) == ["caller loop"]
