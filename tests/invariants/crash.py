"""Runs an agent in a child process that sends itself SIGKILL at a chosen point."""

import multiprocessing
import os
import signal
import time

from sayso.agent import Decision
from tests.support.integrations import APPROVE, IntegrationHarness
from tests.support.payments import ALLOW, PAY

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "alembic.command", "pytest", "sayso.agent._graph.checkpointer"]
)


def run_until_killed(harness, scenario):
    """Run `scenario` in a child process, where `pay` kills it too. Return its payment count."""
    payment_count = _CONTEXT.Value("i", 0, lock=False)
    process = _CONTEXT.Process(
        target=_run_scenario,
        args=(harness.store_location, harness.integration, scenario, payment_count),
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    return payment_count.value


def kill_during_approved_call(harness):
    agent = harness.build_agent()
    harness.resume_graph(agent, harness.invoke_graph(agent, "Pay")[0], APPROVE)


def kill_during_call_with_slow_checkpoints(harness):
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    saver, put = agent.graph.checkpointer, agent.graph.checkpointer.put
    saver.put = lambda *args, **kwargs: time.sleep(0.1) or put(*args, **kwargs)
    harness.invoke_graph(agent, "Pay")


def kill_after_review_opens(harness):
    agent = harness.build_agent()
    agent.send("t", "Pay", on_event=lambda event: _kill_process())


def kill_after_decision(harness):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    agent.queue.decide(review_interrupt.value["review"], Decision("approve", "ana"))
    _kill_process()


def _run_scenario(store_location, integration, scenario, payment_count):
    def count_payment_and_kill():
        payment_count.value += 1
        _kill_process()

    harness = IntegrationHarness(store_location, integration)
    harness.on_payment = count_payment_and_kill
    scenario(harness)


def _kill_process():
    os.kill(os.getpid(), signal.SIGKILL)
