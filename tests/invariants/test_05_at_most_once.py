"""A call runs at most once across crashes, failures and old checkpoints."""

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from sayso.agent import idempotency_key
from sayso.agent.testing import call
from tests.invariants import crash
from tests.support.integrations import APPROVE, CONFIG
from tests.support.payments import ALLOW, PAY, get_tool_messages


def test_resume_after_kill_in_tool_opens_outcome_review(harness):
    assert crash.run_until_killed(harness, crash.kill_during_approved_call) == 1
    agent = harness.build_agent()
    (outcome_interrupt,) = harness.resume_graph(agent, None, APPROVE)
    assert outcome_interrupt.value["kind"] == "outcome"
    assert harness.payments == []
    repeated_interrupts = harness.resume_graph(agent, outcome_interrupt, APPROVE)
    assert "choose one of done, rerun" in repeated_interrupts[0].value["error"]
    assert harness.resume_graph(agent, outcome_interrupt, {"type": "done"}) == []
    assert harness.payments == []


def test_resume_after_kill_before_checkpoint_does_not_repeat_call(harness):
    assert crash.run_until_killed(harness, crash.kill_during_call_with_slow_checkpoints) == 1
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    (outcome_interrupt,) = harness.invoke_graph(agent, None)
    assert outcome_interrupt.value["kind"] == "outcome"
    assert agent.model.prompts == []
    assert harness.payments == []


def test_resume_after_kill_retries_idempotent_tool_without_review(harness):
    crash.run_until_killed(harness, crash.kill_during_approved_call)
    agent = harness.build_agent(tools={"pay": {"idempotent": True}})
    assert agent.resume("t").reply == "Done."
    assert len(harness.payments) == 1


def test_failed_call_repeated_by_model_opens_review(harness):
    harness.on_payment = lambda: 1 / 0
    agent = harness.build_agent([PAY, PAY, "Done."], ALLOW)
    assert len(agent.send("t", "Pay").pending) == 1
    assert len(harness.payments) == 1
    assert "may have taken effect" in get_tool_messages(agent)[0]


def test_invoke_from_old_checkpoint_does_not_repeat_call(harness):
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    harness.invoke_graph(agent, "Pay")
    (old_state,) = (
        state for state in agent.graph.get_state_history(CONFIG) if "tools" in state.next
    )
    assert harness.invoke_graph(agent, None, old_state.config) == []
    assert len(harness.payments) == 1


def test_calls_with_reused_id_have_distinct_idempotency_keys(harness):
    keys = []
    fixed_id_call = PAY | {"id": "call_0"}
    harness.on_payment = lambda: keys.append(idempotency_key())
    script = [
        AIMessage("", tool_calls=[fixed_id_call, fixed_id_call]),
        AIMessage("", tool_calls=[fixed_id_call]),
        "Done.",
    ]
    agent = harness.build_agent(script, ALLOW)
    assert agent.send("t", "Pay").reply == "Done."
    assert len(set(keys)) == 3
    assert get_tool_messages(agent) == ["paid 5 to acme"] * 3


def test_tool_interrupt_after_approval_does_not_receive_approval(harness):
    def confirm() -> str:
        """Ask for a code."""
        return f"code {interrupt('Code?')}"

    agent = harness.build_agent([call("confirm"), "Done."], extra_tools=[confirm])
    (approval,) = harness.invoke_graph(agent, "Go")
    (question,) = harness.resume_graph(agent, None, APPROVE)
    assert [item.value for item in harness.invoke_graph(agent, None)] == ["Code?"]
    assert [item.value for item in harness.resume_graph(agent, approval, APPROVE)] == ["Code?"]
    assert harness.resume_graph(agent, question, "42") == []
    assert get_tool_messages(agent) == ["code 42"]
