"""The check on nested tools follows a call into other threads, and affects no other code."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from threading import Event, Thread

import pytest
from langchain.agents import create_agent

from sayso.agent import NotPermitted
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Rule
from tests.support.payments import PAY

SCRIPT = [call("delegate"), "Done."]
RULES = Rule(tool="delegate", action="allow"), Rule(tool="pay", action="block")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.fixture
def run_sub_agent(integration_harness):
    sub_agent = create_agent(ScriptedModel([PAY, "Paid."]), [integration_harness.pay])

    def run_sub_agent():
        with suppress(NotPermitted):
            sub_agent.invoke({"messages": ["Pay"]})

    return run_sub_agent


def send_with_delegate(harness, function):
    def delegate() -> str:
        """Run the sub-agent."""
        function()
        return "ok"

    agent = harness.build_agent(SCRIPT, *RULES, extra_tools=[delegate])
    agent.send("t", "Go")
    assert agent.model.prompts[-1][-1].text == "ok"


@pytest.mark.parametrize("mode", ["new pool", "used pool", "thread", "ThreadPool", "event loop"])
def test_unguarded_sub_agent_in_other_thread_is_refused(
    integration_harness, run_sub_agent, pool, mode
):
    if mode == "used pool":
        pool.submit(int).result()

    async def run_in_executor():
        await asyncio.get_running_loop().run_in_executor(None, run_sub_agent)

    def run_in_other_thread():
        if mode == "thread":
            (thread := Thread(target=run_sub_agent)).start()
            thread.join()
        elif mode == "ThreadPool":
            with ThreadPool(1) as thread_pool:
                thread_pool.apply(run_sub_agent)
        elif mode == "event loop":
            asyncio.run(run_in_executor())
        else:
            pool.submit(run_sub_agent).result()

    send_with_delegate(integration_harness, run_in_other_thread)
    assert integration_harness.payments == []


def test_unguarded_sub_agent_that_outlives_call_is_refused(integration_harness, run_sub_agent):
    turn_ended = Event()
    thread = Thread(target=lambda: turn_ended.wait() and run_sub_agent(), daemon=True)
    send_with_delegate(integration_harness, thread.start)
    turn_ended.set()
    thread.join()
    assert integration_harness.payments == []


def test_unrelated_task_in_pool_that_call_used_runs(integration_harness, run_sub_agent, pool):
    send_with_delegate(integration_harness, lambda: pool.submit(int).result())
    pool.submit(run_sub_agent).result()
    assert integration_harness.payments == [("acme", 5)]


def test_unrelated_agent_during_call_runs(integration_harness, run_sub_agent, pool):
    call_started = Event()
    future = pool.submit(lambda: call_started.wait(30) and run_sub_agent())
    send_with_delegate(integration_harness, lambda: (call_started.set(), future.result()))
    assert integration_harness.payments == [("acme", 5)]
