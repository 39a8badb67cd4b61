"""A model call that hangs ends at its timeout, at a cancellation or at an interruption."""

import threading
import time
from contextlib import ExitStack

import pytest
from langchain_core.exceptions import ModelTimeoutError

from sayso.agent import Agent, Decision, Worker
from sayso.agent.testing import ScriptedModel, call
from sayso.gate import RunControl, RunInterrupted
from sayso.gate import worker as worker_module
from sayso.guard import InputError
from tests.support.integrations import build_guarded_agent
from tests.support.web_server import wait_until

# The test graph of `GuardNodes` calls the model from its own node, which sayso does not run.
INTEGRATIONS = ["agent", "middleware", "async middleware"]


@pytest.fixture
def release_model():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def payments():
    return []


@pytest.fixture
def build_agent(payments):
    def pay(to: str) -> str:
        """Pay someone."""
        payments.append(to)
        return "paid"

    def build_agent(script, integration=INTEGRATIONS[0], **options):
        options |= {"store": ":memory:", "learn": False}
        agent = build_guarded_agent(integration, ScriptedModel(script), [pay], **options)
        return stack.enter_context(agent)

    with ExitStack() as stack:
        yield build_agent


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_send_with_hung_model_raises_timeout_and_keeps_thread(
    build_agent, release_model, integration
):
    agent = build_agent(
        lambda _: release_model.wait() and "Hello.", integration, model_timeout_seconds=0.05
    )
    with pytest.raises(ModelTimeoutError, match=r"no output for 0\.05 s"):
        agent.send("t", "Hi")
    release_model.set()
    agent.gate.model_timeout_seconds = 60
    assert agent.resume("t").reply == "Hello."


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_cancel_during_hung_model_call_ends_turn(build_agent, release_model, integration):
    def cancel_and_hang(_):
        agent.cancel("t", by="ana")
        release_model.wait()
        return call("pay", to="acme")

    agent = build_agent(cancel_and_hang, integration)
    assert agent.send("t", "Pay").reply == "Stopped: the turn was cancelled."


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_interruption_during_hung_model_call_leaves_thread_due(
    build_agent, release_model, integration
):
    def interrupt_and_hang(_):
        control.is_interrupted = True
        release_model.wait()
        return "Hello."

    agent, control = build_agent(interrupt_and_hang, integration), RunControl()
    with pytest.raises(RunInterrupted), control.activate():
        agent.send("t", "Hi")
    release_model.set()
    assert Worker(agent).run_once() == 1
    assert agent.history("t")[-1].record.text == "Hello."


def test_stream_longer_than_timeout_with_steady_tokens_completes():
    class SlowModel(ScriptedModel):
        def _stream(self, *args, **options):
            for chunk in super()._stream(*args, **options):
                time.sleep(0.02)
                yield chunk

    reply = "word " * 150
    with Agent(SlowModel([reply]), store=":memory:", model_timeout_seconds=2) as agent:
        assert list(agent.stream("t", "Hi"))[-1].reply == reply


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), None, "5", True])
def test_agent_with_invalid_model_timeout_raises_input_error(seconds):
    with pytest.raises(InputError, match="model_timeout_seconds must be a positive number"):
        Agent(ScriptedModel([]), store=":memory:", model_timeout_seconds=seconds)


def test_worker_with_hung_models_runs_other_approved_calls_and_stops(
    build_agent, release_model, payments, monkeypatch
):
    def generate_reply(messages):
        if messages[-1].type == "human":
            return call("pay", to=messages[-1].text)
        release_model.wait()
        return "Paid."

    monkeypatch.setattr(worker_module, "_STALL_SECONDS", 0.01)
    agent, names = build_agent(generate_reply), [f"payee{index}" for index in range(6)]
    for name in names:
        agent.queue.decide(agent.send(name, name).pending[0].id, Decision("approve", "ana"))
    stop = threading.Event()
    poller = threading.Thread(target=Worker(agent).run, args=(stop,))
    poller.start()
    try:
        wait_until(lambda: len(payments) == len(names))
    finally:
        stop.set()
        poller.join()
    release_model.set()
    assert Worker(agent).run_once() == len(names)
    assert sorted(payments) == names
