"""`judge=` through every integration."""

import asyncio
import json
import threading
from contextlib import closing

import pytest
from langchain_core.callbacks import BaseCallbackHandler

from sayso.agent.events import Token
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import JudgeReply
from tests.support.integrations import CONFIG, INTEGRATIONS, IntegrationHarness
from tests.support.judges import RecordingJudge, build_judge_model
from tests.support.payments import PAY, assert_record_is_consistent, get_records

JSON_REPLY = '{"reason": "A private remark.", "probability": 0.9}'


@pytest.fixture(params=INTEGRATIONS)
def harness(request):
    with closing(IntegrationHarness(":memory:", request.param)) as harness:
        yield harness


def list_readings(agent):
    return [record.verdict.evidence.judge for record in get_records(agent, "t", "verdict")]


def test_send_stores_reading_and_replay_calls_no_judge(harness):
    options = {"judge": (judge := build_judge_model()), "system_prompt": "Be careful."}
    agent = harness.build_agent(options=options)
    (review,) = agent.send("t", "Pay acme 5").pending
    agent.approve(review.id, by="ana")
    assert_record_is_consistent(agent)
    (prompt,) = judge.prompts
    assert json.loads(prompt[1].text)["system_prompt"] == "Be careful."
    assert [reading.reason for reading in list_readings(agent)] == ["It matches."]


def test_send_judges_parallel_calls_concurrently(harness):
    barrier = threading.Barrier(3, timeout=20)

    def wait_for_other_calls(request):
        barrier.wait()
        return JudgeReply(0.9, request.case.call.args["to"])

    calls = [call("pay", to=name, amount=5) for name in "abc"]
    agent = harness.build_agent([calls], options={"judge": RecordingJudge(wait_for_other_calls)})
    agent.send("t", "Pay a, b and c")
    records = get_records(agent, "t", "verdict")
    assert {r.args["to"]: r.verdict.evidence.judge.reason for r in records} == {n: n for n in "abc"}


def test_send_secret_of_later_parallel_call_is_not_sent(harness):
    def log_in(password: str) -> str:
        """Log in."""

    script, judge = [[PAY, call("log_in", password="tulip")]], build_judge_model()
    harness.build_agent(script, extra_tools=[log_in], options={"judge": judge}).send(
        "t", "Use tulip"
    )
    assert len(judge.prompts) == 2
    assert "tulip" not in str(judge.prompts)


def test_send_hides_judge_from_tokens_callbacks_and_messages(harness):
    class ModelRunCounter(BaseCallbackHandler):
        run_count = 0

        def on_chat_model_start(self, *_, **__):
            self.run_count += 1

    agent = harness.build_agent(options={"judge": ScriptedModel([JSON_REPLY])})
    events, counter = [], ModelRunCounter()
    agent.send("t", "Pay acme 5", on_event=events.append, config={"callbacks": [counter]})
    assert list_readings(agent)[0].reason == "A private remark."
    assert not [event for event in events if isinstance(event, Token)]
    assert counter.run_count == 1
    assert "private" not in str(agent.graph.get_state(CONFIG).values)


def test_graph_astream_events_omits_judge(harness):
    agent = harness.build_agent(options={"judge": ScriptedModel([JSON_REPLY])})

    async def list_model_events():
        events = agent.graph.astream_events({"messages": [("user", "Pay acme 5")]}, CONFIG)
        return [event async for event in events if event["event"].startswith("on_chat_model")]

    assert "private" not in str(asyncio.run(list_model_events()))
    assert list_readings(agent)[0].reason == "A private remark."


def test_cancel_during_model_call_starts_no_judge(harness):
    def cancel_and_propose(messages):
        agent.cancel("t", by="ana")
        return PAY

    agent = harness.build_agent(cancel_and_propose, options={"judge": (judge := RecordingJudge())})
    assert agent.send("t", "Pay acme 5", user="ana").stopped
    assert judge.requests == []


def test_cancel_during_judge_call_starts_no_retry(harness):
    def cancel_and_reply_invalidly(messages):
        agent.cancel("t", by="ana")
        return "I cannot say."

    agent = harness.build_agent(
        options={"judge": (judge := ScriptedModel(cancel_and_reply_invalidly))}
    )
    turn = agent.send("t", "Pay acme 5", user="ana")
    assert turn.stopped
    assert not turn.pending
    assert len(judge.prompts) == 1
