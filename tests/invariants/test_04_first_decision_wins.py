"""A second, stale or malformed decision returns an error and changes nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.agent import AlreadyDecided, Decision, Worker
from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.integrations import APPROVE, CONFIG, REJECT
from tests.support.payments import PAY, get_records

TWO_PAYMENT_SCRIPT = [PAY, call("pay", to="acme", amount=99_999), "Done."]


def test_approve_rejected_review_raises_already_decided(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    agent.reject(review.id, by="ana")
    with pytest.raises(AlreadyDecided, match="rejected by ana"):
        agent.approve(review.id, by="bo")
    assert harness.payments == []


@pytest.mark.parametrize("keyed", [True, False])
def test_resume_contradicting_queue_decision_raises_already_decided(harness, keyed):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    agent.queue.decide(review_interrupt.value["review"], Decision("reject", "ana"))
    with pytest.raises(AlreadyDecided, match="rejected by ana"):
        harness.resume_graph(agent, review_interrupt if keyed else None, APPROVE)
    assert harness.invoke_graph(agent, None) == []
    assert harness.payments == []


def test_resume_matching_queue_decision_continues_thread(harness):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    agent.queue.decide(review_interrupt.value["review"], Decision("approve", "ana"))
    assert harness.resume_graph(agent, review_interrupt, APPROVE) == []
    assert harness.payments == [("acme", 5)]
    assert Worker(agent).run_once() == 0


def test_repeated_resume_does_not_approve_next_call(harness):
    agent = harness.build_agent(TWO_PAYMENT_SCRIPT)
    (first,) = harness.invoke_graph(agent, "Pay")
    (second,) = harness.resume_graph(agent, None, APPROVE)
    for _ in range(2):
        (repeated_interrupt,) = harness.resume_graph(agent, None, APPROVE)
        assert "key it by the interrupt's id" in repeated_interrupt.value["error"]
    harness.resume_graph(agent, first, APPROVE)
    harness.resume_graph(agent, None, APPROVE | {"review": first.value["review"]})
    assert harness.payments == [("acme", 5)]
    harness.resume_graph(agent, None, APPROVE | {"review": second.value["review"]})
    assert harness.payments == [("acme", 5), ("acme", 99_999)]


def test_unkeyed_resume_with_checkpoint_id_decides_only_that_review(harness):
    agent = harness.build_agent(TWO_PAYMENT_SCRIPT)
    harness.invoke_graph(agent, "Pay")
    first = agent.graph.get_state(CONFIG).config
    harness.resume_graph(agent, None, APPROVE, first)
    second = agent.graph.get_state(CONFIG).config
    with pytest.raises(AlreadyDecided):
        harness.resume_graph(agent, None, APPROVE, first)
    assert harness.payments == [("acme", 5)]
    assert harness.resume_graph(agent, None, APPROVE, second) == []
    assert harness.payments == [("acme", 5), ("acme", 99_999)]


def test_unkeyed_reject_is_applied_unless_equal_to_previous_answer(harness):
    agent = harness.build_agent([*TWO_PAYMENT_SCRIPT[:2], call("pay", to="zed", amount=1), "Done."])
    harness.invoke_graph(agent, "Pay")
    for answer in (APPROVE, REJECT, REJECT):
        harness.resume_graph(agent, None, answer)
    assert [review.args["to"] for review in agent.pending()] == ["zed"]


def test_unkeyed_resume_refused_by_claim_is_not_applied_after_release(harness):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    agent.queue.claim(review_interrupt.value["review"], by="bo")
    assert "claimed by bo" in harness.resume_graph(agent, None, APPROVE)[0].value["error"]
    agent.queue.release(review_interrupt.value["review"], by="bo")
    assert len(harness.invoke_graph(agent, None)) == 1
    assert harness.payments == []


def test_malformed_resume_returns_error_and_allows_valid_resume(harness):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    for malformed in ("yes", True, {"type": "aprove"}, APPROVE | {"args": {"amount": 1}}):
        assert harness.resume_graph(agent, review_interrupt, malformed)[0].value["error"]
    assert get_records(agent, "t", "decision") == []
    assert harness.resume_graph(agent, review_interrupt, APPROVE) == []
    assert harness.payments == [("acme", 5)]


def test_two_approver_review_runs_after_distinct_users_resume(harness):
    agent = harness.build_agent([PAY, "Done."], Rule(tool="pay", action="escalate", approvers=2))
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    harness.resume_graph(agent, review_interrupt, APPROVE | {"by": "ana"})
    repeated_interrupts = harness.resume_graph(agent, review_interrupt, APPROVE | {"by": "ana"})
    assert "second approver" in repeated_interrupts[0].value["error"]
    assert harness.payments == []
    assert harness.resume_graph(agent, review_interrupt, APPROVE | {"by": "bo"}) == []
    assert len(harness.payments) == 1


@pytest.mark.parametrize("second_decision", [APPROVE, REJECT])
def test_concurrent_resumes_record_one_decision_and_continue_thread(harness, second_decision):
    agents = [harness.build_agent(), harness.build_agent()]
    barrier = threading.Barrier(2)
    (review_interrupt,) = harness.invoke_graph(harness.build_agent(), "Pay")

    def resume(agent, decision):
        barrier.wait()
        return harness.resume_graph(agent, review_interrupt, decision)

    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(resume, *pair)
            for pair in zip(agents, (APPROVE, second_decision), strict=True)
        ]
    assert all(isinstance(run.exception(), AlreadyDecided | None) for run in runs)
    (decision,) = get_records(agents[0], "t", "decision")
    assert len(harness.payments) == (decision.action == "approve")
    assert any(agent.model.prompts for agent in agents)


def test_second_resume_during_tool_raises_already_decided(harness):
    agent = harness.build_agent()
    errors = []
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")

    def resume_from_other_thread():
        with ThreadPoolExecutor() as pool:
            future = pool.submit(
                harness.resume_graph, harness.build_agent(), review_interrupt, APPROVE
            )
            errors.append(future.exception())

    harness.on_payment = resume_from_other_thread
    assert harness.resume_graph(agent, review_interrupt, APPROVE) == []
    assert [type(error) for error in errors] == [AlreadyDecided]
    assert len(harness.payments) == 1
