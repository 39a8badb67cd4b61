"""Deciding, claiming, expiring and listing reviews."""

from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial

import pytest
from pydantic import BaseModel, Secret, SecretStr

from sayso.agent import (
    AlreadyDecided,
    Decision,
    NotFound,
    NotPermitted,
    Queue,
    Store,
    Worker,
    audit,
)
from sayso.agent.testing import call
from sayso.guard import Rule
from sayso.guard.errors import InputError
from tests.support.payments import LARGE_AMOUNT, PAY, get_records, get_tool_messages

ESCALATE = Rule(tool="pay", action="escalate")
TWO_APPROVERS = Rule(tool="pay", action="escalate", approvers=2)


def start_paused_thread(harness, *rules, user=None, **policy):
    agent = harness.build_agent([PAY, "Done."], *rules, **policy)
    return agent, agent.send("t", "Pay acme 5", user=user).pending[0]


@pytest.mark.parametrize("first_action", ["approve", "reject"])
def test_second_decision_raises_already_decided_with_first_decider(harness, first_action):
    agent, review = start_paused_thread(harness)
    getattr(agent, first_action)(review.id, by="ana")
    history_before = agent.history("t")
    for decide in (agent.approve, agent.reject, partial(agent.edit, args=PAY["args"])):
        with pytest.raises(AlreadyDecided, match=f"{first_action}e?d by ana"):
            decide(review.id, by="bo")
    assert agent.history("t") == history_before
    assert len(harness.payments) == (first_action == "approve")


@pytest.mark.parametrize(
    ("decision", "error"),
    [
        (Decision("approve", ""), InputError),
        (Decision("approve", None), InputError),
        (Decision("approve", "a\nb"), InputError),
        (Decision("aprove", "ana"), InputError),
        (Decision("expire", "ana"), InputError),
        (Decision("rerun", "ana"), InputError),
        (Decision("reject", "ana", reason="x" * 10_001), InputError),
        (Decision("approve", "ana", digest="other"), AlreadyDecided),
        (Decision("edit", "ana", args="5"), InputError),
        (Decision("edit", "ana", args={"to": "acme"}), InputError),
        (Decision("edit", "ana", args={"to": "acme", "amount": "nan"}), InputError),
        (Decision("edit", "ana", args={"to": "acme", "amount": 1, "amuont": 2}), InputError),
    ],
)
def test_decide_with_malformed_decision_raises_and_changes_nothing(memory_harness, decision, error):
    agent, review = start_paused_thread(memory_harness)
    history_before = agent.history("t")
    for queue in (agent.queue, Queue(agent.store)):
        with pytest.raises(error):
            queue.decide(review.id, decision)
    assert agent.history("t") == history_before
    valid_decision = Decision("approve", "ana", digest=review.digest)
    assert agent.decide(review.id, valid_decision).reply == "Done."


def test_approve_unknown_review_raises_not_found(harness):
    with pytest.raises(NotFound, match="nope"):
        harness.build_agent().approve("nope", by="ana")


def test_edit_matching_block_rule_raises_not_permitted(harness):
    agent, review = start_paused_thread(
        harness, Rule(tool="pay", action="block", when=LARGE_AMOUNT)
    )
    with pytest.raises(NotPermitted, match="amount > 100"):
        agent.edit(review.id, {"to": "acme", "amount": 1_000_000}, by="ana")
    assert agent.pending() == [review]
    assert harness.payments == []


def test_edit_matching_escalate_rule_opens_escalated_review(harness):
    agent, review = start_paused_thread(
        harness, Rule(tool="pay", action="escalate", when=LARGE_AMOUNT)
    )
    (escalated_review,) = agent.edit(review.id, {"to": "acme", "amount": 900}, by="ana").pending
    assert escalated_review.route == "escalate"
    assert escalated_review.args["amount"] == 900
    assert harness.payments == []
    agent.approve(escalated_review.id, by="bo")
    assert harness.payments == [("acme", 900)]


def test_decide_without_agent_is_resumed_by_worker(harness):
    agent, review = start_paused_thread(harness)
    with Store(harness.store_location) as store:
        queue = Queue(store)
        assert queue.detail(review.id).request == "Pay acme 5"
        queue.decide(review.id, Decision("edit", "ana", args={"to": "acme", "amount": 6}))
    assert harness.payments == []
    assert Worker(agent).run_once() == 1
    assert Worker(agent).run_once() == 0
    assert harness.payments == [("acme", 6)]


def test_worker_skips_thread_whose_send_raised(memory_harness):
    agent = memory_harness.build_agent([])
    with pytest.raises(InputError):
        agent.send("t", "Pay")
    assert Worker(agent).run_once() == 0
    assert len(agent.model.prompts) == 1


def test_approve_escalated_review_by_owner_raises_not_permitted(harness):
    agent, review = start_paused_thread(harness, user="ana", reviewers=["bo", "ana"])
    with pytest.raises(NotPermitted, match="not among"):
        agent.approve(review.id, by="eve")
    assert agent.queue.pass_up(review.id, by="ana", reason="Not sure.").route == "escalate"
    for name in ("ana", " ANA", "eve"):
        with pytest.raises(NotPermitted):
            agent.approve(review.id, by=name)
    assert agent.approve(review.id, by="bo").reply == "Done."


def test_approve_twice_by_same_user_raises_not_permitted(harness):
    agent, review = start_paused_thread(harness, TWO_APPROVERS)
    assert agent.approve(review.id, by="ana").pending[0].first_approver == "ana"
    with pytest.raises(NotPermitted, match="second approver"):
        agent.approve(review.id, by="Ana")
    assert harness.payments == []
    agent.approve(review.id, by="bo")
    assert [(decision.by, decision.final) for decision in get_records(agent, "t", "decision")] == [
        ("ana", False),
        ("bo", True),
    ]
    assert len(harness.payments) == 1


def test_edit_by_second_approver_requires_another_approval(harness):
    agent, review = start_paused_thread(harness, TWO_APPROVERS)
    agent.approve(review.id, by="ana")
    (second_review,) = agent.edit(review.id, {"to": "bo", "amount": 5}, by="bo").pending
    with pytest.raises(NotPermitted):
        agent.approve(second_review.id, by="bo")
    agent.reject(second_review.id, by="ana")
    assert harness.payments == []


def test_claim_excludes_other_users_until_released_or_expired(harness, advance_clock):
    agent, review = start_paused_thread(harness, ESCALATE)
    queue = agent.queue
    queue.claim(review.id, by="ana")
    for operation in (queue.claim, queue.release, agent.approve):
        with pytest.raises(NotPermitted, match="claimed by ana"):
            operation(review.id, by="bo")
    queue.release(review.id, by="ana")
    queue.claim(review.id, by="bo", seconds=60)
    assert [review.id for review in queue.pending(assignee="bo")] == [review.id]
    advance_clock(61)
    assert queue.pending(assignee="bo") == []
    assert agent.approve(review.id, by="ana").reply == "Done."


def test_expiry_escalates_then_rejects(harness, advance_clock):
    agent, review = start_paused_thread(
        harness, expiry={"ask_seconds": 60, "escalate_seconds": 600}
    )
    advance_clock(61)
    assert [review.route for review in agent.pending()] == ["escalate"]
    advance_clock(601)
    with pytest.raises(AlreadyDecided, match="in time"):
        agent.approve(review.id, by="ana")
    assert Worker(agent).run_once() == 1
    assert harness.payments == []
    assert "in time" in get_tool_messages(agent)[0]
    assert [(decision.action, decision.by) for decision in get_records(agent, "t", "decision")] == [
        ("expire", None)
    ]


def test_pending_orders_by_cost_and_age_with_filters_and_pagination(harness, advance_clock):
    def note(text: str) -> str:
        """Write a note."""

    def generate_reply(messages):
        return PAY if messages[-1].text == "pay" else call("note", text="hi")

    agent = harness.build_agent(
        generate_reply, ESCALATE, extra_tools=[note], tools={"pay": {"costs": {"wrong": 200}}}
    )
    agent.send("ancient", "note")
    advance_clock(24 * 3600)
    for thread, text in [("old", "note"), ("new", "note"), ("costly", "pay")]:
        advance_clock(1)
        agent.send(thread, text)

    def list_pending_threads(**filters):
        return [review.thread for review in agent.pending(**filters)]

    assert list_pending_threads() == ["ancient", "costly", "old", "new"]
    first_page = agent.pending(limit=2)
    agent.queue.decide(first_page[-1].id, Decision("reject", "ana"))
    assert list_pending_threads(limit=1, after=first_page[-1].id) == ["old"]
    assert list_pending_threads(route="escalate") == []
    assert list_pending_threads(thread="new") == ["new"]
    assert agent.queue.count(tool="note") == 3
    with pytest.raises(InputError, match="no filter"):
        agent.pending(tools="note")


def test_decide_all_with_decided_review_records_the_others(harness):
    agent = harness.build_agent()
    review_ids = [agent.send(thread, "Pay").pending[0].id for thread in "abc"]
    agent.reject(review_ids[1], by="bo")
    results = agent.queue.decide_all(review_ids, Decision("approve", "ana"))
    conflicts = [isinstance(result, AlreadyDecided) for result in results.values()]
    assert conflicts == [False, True, False]
    deciders = [get_records(agent, thread, "decision")[0].by for thread in "abc"]
    assert deciders == ["ana", "bo", "ana"]


def test_send_get_and_pending_return_equal_reviews(harness):
    agent, review = start_paused_thread(harness)
    for loaded_review in (review, agent.queue.get(review.id), *agent.pending()):
        assert loaded_review == review
        assert loaded_review.forked is False


def test_edited_review_has_executed_arguments(harness):
    agent, review = start_paused_thread(harness)
    edited = agent.queue.decide(review.id, Decision("edit", "ana", args={"to": "bo", "amount": 9}))
    detail = agent.queue.detail(review.id)
    assert edited.args == detail.review.args == {"to": "bo", "amount": 9}
    assert detail.proposed == PAY["args"]
    agent.resume("t")
    assert harness.payments == [("bo", 9)]
    assert audit.verify(agent.store).ok
    assert agent.replay("t").matches


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


def test_edit_and_rule_accept_tool_parameter_types(harness):
    shipped = []

    def ship(fee: Decimal, on: date, speed: Speed) -> str:
        """Ship it."""
        shipped.append((fee, on, speed))
        return "shipped"

    proposed = call("ship", fee=1, on="2027-01-01", speed="slow")
    block_fast = Rule(tool="ship", action="block", when={"speed": Speed.FAST})
    agent = harness.build_agent([proposed, "Done."], block_fast, extra_tools=[ship])
    (review,) = agent.send("t", "Ship it").pending
    args = {"fee": Decimal("3.30"), "on": date(2027, 2, 3), "speed": Speed.SLOW}
    with pytest.raises(NotPermitted, match="blocked by a rule"):
        agent.edit(review.id, args | {"speed": Speed.FAST}, by="ana")
    with pytest.raises(InputError, match="no JSON form"):
        agent.edit(review.id, args | {"fee": object()}, by="ana")
    with pytest.raises(InputError, match="NaN"):
        agent.edit(review.id, args | {"fee": Decimal("NaN")}, by="ana")
    agent.edit(review.id, args, by="ana")
    assert shipped == [tuple(args.values())]


def test_agent_with_unresolvable_tool_annotation_raises_input_error(harness):
    def bill(amount: int) -> Receipt:  # noqa: F821
        """Bill someone."""

    with pytest.raises(InputError, match=r"tool \"bill\".*'Receipt' is not defined"):
        harness.build_agent(extra_tools=[bill])


def test_pending_user_filters_ignore_case_and_whitespace(harness):
    agent, review = start_paused_thread(harness, user="Émile")
    agent.queue.claim(review.id, by="Bo")
    for filters in ({"owner": "éMILE "}, {"assignee": "BO"}):
        (loaded_review,) = agent.queue.pending(**filters)
        assert loaded_review.owner == "Émile"
        assert loaded_review.assignee == "Bo"
        assert agent.queue.count(**filters) == 1
    agent.queue.release(review.id, by="bo")
    assert agent.queue.pending(assignee="bo") == []
    assert agent.queue.pending(owner="emile") == []


class Login(BaseModel):
    pin: SecretStr


def test_agent_with_nested_secret_type_raises_input_error(harness):
    def enter(login: Login | None) -> str:
        """Sign in."""

    with pytest.raises(InputError, match=r'tool "enter".*secret types'):
        harness.build_agent(extra_tools=[enter])


def test_call_with_generic_secret_type_is_refused(harness):
    def dial(code: Secret[int]) -> str:
        """Dial a code."""

    agent = harness.build_agent([call("dial", code=7), "Done."], extra_tools=[dial])
    assert agent.send("t", "Dial 7").pending == []
    assert "secret types" in get_tool_messages(agent)[0]


def test_edit_with_secret_value_raises_input_error(harness):
    agent, review = start_paused_thread(harness)
    for secret_value in (SecretStr("bo"), Login(pin="bo")):
        with pytest.raises(InputError, match="secret types"):
            agent.edit(review.id, {"to": secret_value, "amount": 5}, by="ana")
    assert harness.payments == []
