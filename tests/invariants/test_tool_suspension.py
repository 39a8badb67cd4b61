"""Tools that pause during execution, on their own `interrupt()` or on a sub-agent's."""

import pytest
from langchain.agents import create_agent
from langgraph.types import interrupt

from sayso.agent import Decision, GuardMiddleware, ThreadPaused, Worker
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Rule
from sayso.guard.errors import InputError
from tests.support.integrations import APPROVE
from tests.support.payments import assert_record_is_consistent, get_tool_messages

ALLOW_BOOKING = Rule(tool="book", action="allow")


class Airline:
    def __init__(self):
        self.starts = []

    def book(self, flight: str) -> str:
        """Book a flight."""
        self.starts.append(flight)
        seat = interrupt(f"Seat on {flight}?")
        return f"{flight}: {seat}, {interrupt({'meal': flight})}"


@pytest.fixture
def airline():
    return Airline()


def test_tool_interrupt_opens_question_review_and_pauses_thread(harness, airline):
    agent = harness.build_agent([call("book", flight="A1"), "Done."], extra_tools=[airline.book])
    (approval,) = agent.send("t", "Book").pending
    (question,) = agent.approve(approval.id, by="ana").pending
    assert question.kind == "question"
    assert question.why == "Seat on A1?"
    assert agent.resume("t").pending == agent.pending() == [question]
    with pytest.raises(ThreadPaused):
        agent.send("t", "Hello?")
    with pytest.raises(InputError, match="choose one of respond, reject"):
        agent.approve(question.id, by="ana")
    assert airline.starts == ["A1"]


def test_parallel_questions_receive_matching_answers(harness, airline):
    script = [[call("book", flight="A1"), call("book", flight="B2")], "Done."]
    agent = harness.build_agent(script, ALLOW_BOOKING, extra_tools=[airline.book])
    answers = {
        "Seat on B2?": "aisle",
        '{"meal":"B2"}': False,
        "Seat on A1?": "window",
        '{"meal":"A1"}': {"vegan": 1},
    }
    turn = agent.send("t", "Book")
    for question, value in answers.items():
        (review,) = (review for review in turn.pending if review.why == question)
        turn = agent.answer(review.id, value, by="ana")
    assert get_tool_messages(agent) == ["A1: window, {'vegan': 1}", "B2: aisle, False"]
    assert sorted(airline.starts) == ["A1"] * 3 + ["B2"] * 3
    assert_record_is_consistent(agent)


def test_question_on_direct_graph_invocation_keeps_interrupt_value(harness, airline):
    agent = harness.build_agent([call("book", flight="A1"), "Done."], extra_tools=[airline.book])
    (approval,) = harness.invoke_graph(agent, "Book")
    (seat,) = harness.resume_graph(agent, approval, APPROVE)
    assert seat.value == "Seat on A1?"
    assert [item.id for item in harness.resume_graph(agent, None, APPROVE)] == [seat.id]
    (meal,) = harness.resume_graph(agent, None, "aisle")
    assert meal.value == {"meal": "A1"}
    assert harness.resume_graph(agent, meal, "fish") == []
    assert get_tool_messages(agent) == ["A1: aisle, fish"]


def test_rejected_question_ends_call_without_restart(harness, airline):
    agent = harness.build_agent(
        [call("book", flight="A1"), "Done."], ALLOW_BOOKING, extra_tools=[airline.book]
    )
    (question,) = agent.send("t", "Book").pending
    assert agent.reject(question.id, by="ana").reply == "Done."
    assert get_tool_messages(agent)[0].startswith("Not finished")
    assert airline.starts == ["A1"]
    assert agent.replay("t").divergence is None


def make_sub_agent_model(tool, build_arguments):
    return ScriptedModel(
        lambda messages: (
            call(tool, **build_arguments(messages[0].text))
            if len(messages) == 1
            else messages[-1].text
        )
    )


def test_questions_in_parallel_sub_agents_receive_matching_answers(harness, airline):
    sub_agent = create_agent(
        make_sub_agent_model("book", lambda text: {"flight": text}), [airline.book]
    )

    def delegate(flight: str) -> str:
        """Ask the sub-agent."""
        return sub_agent.invoke({"messages": [flight]})["messages"][-1].text

    script = [[call("delegate", flight="A1"), call("delegate", flight="B2")], "Done."]
    agent = harness.build_agent(
        script, Rule(tool="delegate", action="allow"), extra_tools=[delegate]
    )
    turn = agent.send("t", "Book")
    while turn.pending:
        review = turn.pending[-1]
        topic = "seat" if review.why.startswith("Seat") else "meal"
        turn = agent.decide(
            review.id, Decision("respond", "ana", f"{topic} {review.args['flight']}")
        )
    assert get_tool_messages(agent) == ["A1: seat A1, meal A1", "B2: seat B2, meal B2"]


@pytest.mark.parametrize("order", [("alder", "birch"), ("birch", "alder")])
def test_parallel_guarded_sub_agents_return_matching_results(harness, order):
    starts = []

    def delegate(supplier: str) -> str:
        """Ask the sub-agent."""
        starts.append(supplier)
        return sub_agent.invoke({"messages": [supplier]})["messages"][-1].text

    script = [[call("delegate", supplier="alder"), call("delegate", supplier="birch")], "Done."]
    agent = harness.build_agent(
        script, Rule(tool="delegate", action="allow"), extra_tools=[delegate]
    )
    model = make_sub_agent_model("pay", lambda text: {"to": text, "amount": 5})
    with GuardMiddleware([harness.pay], store=agent.store, learn=False) as guard:
        sub_agent = create_agent(model, [harness.pay], middleware=[guard])
        reviews = {review.args["to"]: review for review in agent.send("t", "Pay").pending}
        agent.resume("t")
        assert sorted(starts) == ["alder", "birch"]
        for supplier in order:
            agent.queue.decide(reviews[supplier].id, Decision("approve", "ana"))
            Worker(agent).run_once()
    assert harness.payments == [(supplier, 5) for supplier in order]
    assert starts[2:] == list(order)
    assert get_tool_messages(agent) == ["paid 5 to alder", "paid 5 to birch"]
    assert_record_is_consistent(agent)


def test_answer_under_new_escalate_rule_requires_approval_before_restart(harness, airline):
    script = [call("book", flight="A1"), "Done."]
    old_agent = harness.build_agent(script, ALLOW_BOOKING, extra_tools=[airline.book])
    (question,) = old_agent.send("t", "Book", user="ana").pending
    agent = harness.build_agent(
        script, Rule(tool="book", action="escalate"), extra_tools=[airline.book]
    )
    (escalation,) = agent.answer(question.id, "aisle", by="ana").pending
    assert airline.starts == ["A1"]
    (meal,) = agent.approve(escalation.id, by="bo").pending
    assert agent.answer(meal.id, "fish", by="ana").reply == "Done."
    assert get_tool_messages(agent) == ["A1: aisle, fish"]
    assert_record_is_consistent(agent)
