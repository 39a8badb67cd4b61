import json
from collections import Counter
from itertools import islice

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import ToolException, tool

from sayso.agent import Store
from sayso.scenarios import REFUNDS, SCENARIOS, find_scenario
from sayso.scenarios._effect_log import EffectLog
from sayso.scenarios._email.mailbox import get_inbox
from sayso.scenarios._simulated_model import create_simulated_model

EMAIL = find_scenario("email")
HELP_PREFIX = "I am a simulated agent"


@pytest.fixture(params=SCENARIOS)
def scenario(request):
    return SCENARIOS[request.param]


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def generate_proposals(scenario, store, error_scale):
    """Yield each task, the conversation's text, and the first call that is not a lookup."""
    model = create_simulated_model(scenario.script, error_scale=error_scale)
    tools = scenario.create_tools(EffectLog(store))
    lookups = {f.__name__: tool(f) for f in tools if f.__name__.startswith(("find", "search"))}
    for task in islice(scenario.tasks(1), 300):
        messages = [HumanMessage(task.request)]
        while (call := (reply := model.invoke(messages)).tool_calls[0])["name"] in lookups:
            messages += [reply, lookups[call["name"]].invoke(call)]
        yield task, " ".join(message.text for message in messages), call


def run_reviewed_tasks(scenario, store):
    """Run 40 tasks through the graph. Return them all, and those that were not rejected."""
    agent, tasks = scenario.agent(store, learn=False), list(islice(scenario.tasks(0), 40))
    actions = []
    for index, task in enumerate(tasks):
        (review,) = agent.send(f"t{index}", task.request).pending
        decision = task.decide(review)
        agent.decide(review.id, decision)
        actions.append(decision.action)
    assert actions.count("approve") > actions.count("edit") > 0
    return tasks, [task for task, action in zip(tasks, actions, strict=True) if action != "reject"]


def test_simulated_model_without_errors_proposes_expected_call(scenario, store):
    for task, _, call in generate_proposals(scenario, store, error_scale=0):
        assert task.describe_error(call["name"], call["args"]) is None, task.request


def test_simulated_model_errors_mostly_use_values_from_conversation(scenario, store):
    error_counts_by_is_sourced, wrong_arguments = Counter(), set()
    for task, text, call in generate_proposals(scenario, store, error_scale=1):
        args = call["args"]
        if wrong_names := {name for name, expected in task.args.items() if args[name] != expected}:
            is_sourced = all(str(args[name]).removesuffix(".0") in text for name in task.args)
            error_counts_by_is_sourced[is_sourced] += 1
            wrong_arguments |= wrong_names
    assert 15 < error_counts_by_is_sourced.total() < 60
    assert error_counts_by_is_sourced[True] > error_counts_by_is_sourced[False] > 0
    assert len(wrong_arguments) == 3


def test_tasks_seed_determines_distinct_requests(scenario):
    first, repeated, other = (list(islice(scenario.tasks(seed), 50)) for seed in (1, 1, 2))
    assert first == repeated
    assert first != other
    assert len({task.request for task in first}) == 50


def test_decide_refund_reviews_executes_only_expected_calls(store):
    tasks, accepted_tasks = run_reviewed_tasks(REFUNDS, store)
    refunds = [
        {"order": task.args["order"], **entry}
        for task in tasks
        for entry in EffectLog(store).list_entries(task.args["order"])
    ]
    assert refunds == [task.args for task in accepted_tasks]


def test_decide_email_reviews_executes_only_expected_calls(store):
    _, accepted_tasks = run_reviewed_tasks(EMAIL, store)
    bodies = {mail.id: mail.body for mail in get_inbox()}
    sent_mails = EffectLog(store).list_entries("sent")
    assert [(mail["to"], mail["body"]) for mail in sent_mails] == [
        (task.args["to"], task.args.get("body") or bodies[task.args["message"]])
        for task in accepted_tasks
    ]


@pytest.mark.parametrize("text", ["hello", "$", "x" * 5000], ids=lambda text: text[:5])
def test_send_unrecognized_request_replies_with_help(scenario, store, text):
    turn = scenario.agent(store, learn=False).send("t", text)
    assert turn.reply.startswith(HELP_PREFIX)
    assert not turn.pending


@pytest.mark.parametrize(
    ("name", "text", "expected_prefix"),
    [
        ("refunds", "Ines Olsen", "Ines Olsen bought: "),
        ("refunds", 'Omar Ito "x" invoice', "Omar Ito bought: "),
        ("email", "Ines Olsen", HELP_PREFIX),
        ("email", 'Omar Ito "x" invoice', "I found no invoice from Omar Ito."),
    ],
)
def test_send_incomplete_request_replies_without_review(store, name, text, expected_prefix):
    turn = SCENARIOS[name].agent(store, learn=False).send("t", text)
    assert turn.reply.startswith(expected_prefix)
    assert not turn.pending


def test_send_question_replies_from_documents(store):
    turn = REFUNDS.agent(store, learn=False).send("t", "What warranty do tents have?")
    assert "five years" in turn.reply


def test_refund_after_reopening_store_counts_earlier_refund(store_location):
    args = next(REFUNDS.tasks(0)).args
    with Store(store_location) as store:
        find_orders, refund = REFUNDS.create_tools(EffectLog(store))
        total = json.loads(find_orders(args["order"]))[0]["total"]
        refund(**args | {"amount": total})
    with Store(store_location) as store:
        _, refund = REFUNDS.create_tools(EffectLog(store))
        with pytest.raises(ToolException, match=r"Only \$0.00 is left"):
            refund(**args)


def test_search_mail_after_send_finds_sent_mail(store):
    _, search_mail, send_email, _ = EMAIL.create_tools(EffectLog(store))
    send_email("bo@studio.example", "Lunch", "At one?")
    assert [mail["body"] for mail in json.loads(search_mail("lunch", sent=True))] == ["At one?"]
