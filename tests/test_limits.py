"""Input over each limit in docs/operations.md is refused within memory and CPU rlimits.

The test runs this file as a child process, so that the rlimits do not apply to pytest.
"""

import os
import resource
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from sayso.agent.testing import call
from sayso.guard import Rule
from sayso.guard.errors import InputError
from tests.support.payments import ALLOW, PAY, PaymentHarness, get_tool_messages

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 30


def build_nested_list(levels):
    return reduce(lambda inner, _: [inner], range(levels), 1)


def check_oversized_message_starts_no_thread(harness):
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    for length in (1_000_001, 100_000_000):
        with pytest.raises(InputError, match="limit is 1,000,000"):
            agent.send("t", "x" * length)
    assert agent.model.prompts == []
    assert harness.payments == []
    assert agent.send("t", "x" * 1_000_000).reply == "Done."
    assert len(agent.model.prompts[0]) == 1


def check_oversized_arguments_do_not_reach_tool(harness):
    received = []

    def record_data(data: list) -> str:
        """Record `data`."""
        received.append(data)
        return "recorded"

    def get_result_for(data):
        script = [call("record_data", data=data), "Done."]
        agent = harness.build_agent(
            script, Rule(tool="record_data", action="allow"), extra_tools=[record_data]
        )
        assert agent.send(f"t{len(harness.agents)}", "Record this").reply == "Done."
        return get_tool_messages(agent)[0]

    assert "20,000 values" in get_result_for([0] * 20_000)
    assert "20,000 values" in get_result_for([[0] * 500] * 500)
    assert "1,000,000 characters" in get_result_for(["x" * 1000] * 1001)
    assert "1,000,000 characters" in get_result_for([{"x" * 1_000_001: 0}])
    assert "32 levels" in get_result_for(build_nested_list(32))
    assert "32 levels" in get_result_for(build_nested_list(100_000))
    assert "64 bits" in get_result_for([2**64])
    assert "64 bits" in get_result_for([10**5000])
    assert received == []

    valid_arguments = [[0] * 19_999, build_nested_list(31), [2**63 - 1]]
    assert [get_result_for(data) for data in valid_arguments] == ["recorded"] * 3
    assert received == valid_arguments


def check_reply_over_call_limit_runs_no_call(harness):
    agent = harness.build_agent([[PAY] * 2000, "Done."], ALLOW)
    assert agent.send("t", "Pay").reply == "Done."
    assert "128 calls" in get_tool_messages(agent)[0]
    assert agent.pending() == []
    assert harness.payments == []


def check_turn_stops_at_50_model_calls(harness):
    turn = harness.build_agent(lambda messages: PAY, ALLOW).send("t", "Pay")
    assert turn.stopped
    assert "50 model calls" in turn.reply
    assert len(harness.payments) == 50


def check_blocked_call_stops_turn_after_three_retries(harness):
    agent = harness.build_agent(lambda messages: PAY, Rule(tool="pay", action="block"))
    assert agent.send("t", "Pay").stopped
    assert len(agent.model.prompts) == 4
    assert harness.payments == []


def check_thread_at_message_limit_does_not_call_model(harness):
    agent = harness.build_agent(lambda messages: PAY, ALLOW)
    message_types = (AIMessage, HumanMessage)
    messages = [message_types[n % 2]("Hello", id=f"m{n}") for n in range(50_000)]
    state = agent.graph.invoke({"messages": messages}, {"configurable": {"thread_id": "t"}})
    assert "50,000 messages" in state["messages"][-1].text
    assert agent.model.prompts == []
    assert harness.payments == []


def check_oversized_result_is_truncated_with_notice(harness):
    def dump() -> str:
        """Return 40,000,000 characters."""
        return "x" * 40_000_000

    agent = harness.build_agent(
        [call("dump"), "Done."], Rule(tool="dump", action="allow"), extra_tools=[dump]
    )
    assert agent.send("t", "Dump").reply == "Done."
    content, notice = get_tool_messages(agent)[0].split("\n")
    assert len(content) == 4_000_000
    assert "40,000,000 characters" in notice


def check_invalid_thread_or_user_name_changes_nothing(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t" * 200, "Pay", user="u" * 200).pending
    for name in ("n" * 201, "two\nlines"):
        with pytest.raises(InputError, match="200 characters"):
            agent.send(name, "Pay")
        with pytest.raises(InputError, match="200 characters"):
            agent.send("other", "Pay", user=name)
        with pytest.raises(InputError, match="200 characters"):
            agent.approve(review.id, by=name)
    assert agent.pending() == [review]
    assert harness.payments == []


def check_oversized_decision_keeps_review_pending(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    with pytest.raises(InputError, match="limit is 10,000"):
        agent.reject(review.id, by="ana", reason="x" * 10_001)
    for memo, limit in [
        ("x" * 1_000_001, "1,000,000 characters"),
        (build_nested_list(100_000), "32 levels"),
    ]:
        with pytest.raises(InputError, match=limit):
            agent.edit(review.id, PAY["args"] | {"memo": memo}, by="ana")
    assert agent.pending() == [review]
    assert harness.payments == []
    assert agent.reject(review.id, by="ana", reason="x" * 10_000).reply == "Done."


CHECKS = [
    check_oversized_message_starts_no_thread,
    check_oversized_arguments_do_not_reach_tool,
    check_reply_over_call_limit_runs_no_call,
    check_turn_stops_at_50_model_calls,
    check_blocked_call_stops_turn_after_three_retries,
    check_thread_at_message_limit_does_not_call_model,
    check_oversized_result_is_truncated_with_notice,
    check_invalid_thread_or_user_name_changes_nothing,
    check_oversized_decision_keeps_review_pending,
]


def run_checks_under_rlimits():
    # Unlike RLIMIT_AS, this leaves out libraries and address space that is only reserved.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for check in CHECKS:
        harness = PaymentHarness(":memory:")
        check(harness)
        harness.close()
        print(check.__name__, flush=True)


def test_input_over_each_limit_is_refused_within_rlimits():
    child = subprocess.run(
        [sys.executable, "-m", "tests.test_limits"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert child.stdout.split() == [check.__name__ for check in CHECKS], child.stderr
    assert child.returncode == 0, child.stderr


if __name__ == "__main__":
    run_checks_under_rlimits()
