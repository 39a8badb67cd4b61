"""Repeats and volume under a certified guard."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from sayso import audit
from sayso.gate import Decision, flag_call
from sayso.gate._storage.samples import find_sample
from sayso.gate._storage.usage import insert_entries
from sayso.gate.learning._examples import load_live_examples
from sayso.gate.learning.import_export import export_runs, import_runs
from sayso.gate.learning.repository import GuardRepository
from sayso.guard import Policy, Rule, read_runs, write_runs
from sayso.guard._usage.ledger import Entry
from sayso.guard._usage.volume import compute_volume_keys
from sayso.guard.conversation import Call, Case, Message
from sayso.guard.policy import ToolPolicy
from tests.support.learning_agent import fit_certified_guard, make_request, pay

THREAD_NUMBERS = count()


@pytest.fixture
def open_certified_gate(open_gate):
    """A factory of gates whose guard is certified, and makes no spot checks in practice."""

    def open_certified_gate(policy=None, **options):
        policy = Policy(spot_check_rate=1e-12, reviewers=["rey"], **policy or {})
        guard = fit_certified_guard()
        return open_gate([pay], policy=policy, guard=guard, model_name="scripted", **options)

    return open_certified_gate


def make_acting_requests(request_count):
    """Return distinct requests on which the guard is certain, whatever its weights are."""
    guard, rng, requests = fit_certified_guard(), random.Random(0), []
    threshold = guard.certificate.scopes[0].threshold
    for text, args in (make_request(rng) for _ in range(5 * request_count + 20)):
        case = Case(Call("c", "pay", args), (Message("user", text), Message("assistant", "")))
        score = guard.scorer.score(case)
        if score.p_allow >= threshold and not score.evidence.unfamiliar:
            requests.append((text, args))
        if len(requests) == request_count:
            return requests
    raise AssertionError("the guard acts on too few requests")


def check_request(gate, request, *, thread=None, user="ana"):
    text, args = request
    thread = thread or f"t{next(THREAD_NUMBERS)}"
    messages = [{"role": "user", "content": text}]
    return gate.check_call(thread, "pay", args, messages=messages, user=user)


def approve_repeats(gate, request, repeat_count, *, by="rey", user="ana"):
    check_request(gate, request, user=user)
    for _ in range(repeat_count):
        gate.queue.decide(
            check_request(gate, request, user=user).review_id, Decision("approve", by)
        )


def test_repeat_in_other_thread_is_asked_with_reason(open_certified_gate):
    gate, (request,) = open_certified_gate(), make_acting_requests(1)
    first, second = check_request(gate, request), check_request(gate, request)
    assert (first.route, second.route) == ("act", "ask")
    assert f"repeats call {first.id} (another thread" in gate.queue.get(second.review_id).why
    assert audit.replay(gate.store, second.thread).matches
    assert audit.whatif(gate.store, certified=True).changed == 0


def test_refused_repeat_is_no_sample_and_no_example(open_certified_gate):
    gate, (request,) = open_certified_gate(), make_acting_requests(1)
    _, repeat = check_request(gate, request), check_request(gate, request)
    gate.queue.decide(repeat.review_id, Decision("reject", "rey"))
    with gate.store.read() as db:
        assert find_sample(db, repeat.id) is None
    assert load_live_examples(gate.store, "default") == []


def test_parallel_copies_act_once(open_certified_gate, store_location):
    gate, (request,) = open_certified_gate(store=store_location), make_acting_requests(1)
    with ThreadPoolExecutor(8) as pool:
        routes = list(pool.map(lambda _: check_request(gate, request).route, range(8)))
    assert routes.count("act") == 1


def test_repeat_after_a_day_is_asked_only_in_same_thread(open_certified_gate, advance_clock):
    gate, (request,) = open_certified_gate(), make_acting_requests(1)
    first = check_request(gate, request)
    advance_clock(86_401)
    assert check_request(gate, request).route == "act"
    assert check_request(gate, request, thread=first.thread).route == "ask"


def test_repeat_of_cancelled_call_acts(open_certified_gate):
    gate, (request,) = open_certified_gate(), make_acting_requests(1)
    gate.cancel(check_request(gate, request).thread, by="ana")
    assert check_request(gate, request).route == "act"


@pytest.mark.parametrize(
    "policy",
    [
        {"tools": {"pay": ToolPolicy(idempotent=True)}},
        {"rules": [Rule(tool="pay", action="allow")]},
    ],
)
def test_repeat_of_idempotent_or_allowed_call_acts(open_certified_gate, policy):
    gate, (request,) = open_certified_gate(policy), make_acting_requests(1)
    assert [check_request(gate, request).route for _ in range(2)] == ["act", "act"]


def test_routine_repeat_acts_until_flagged(open_certified_gate, store_location):
    gate, (request, other) = open_certified_gate(store=store_location), make_acting_requests(2)
    approve_repeats(gate, request, 5)
    routine_call = check_request(gate, request)
    assert routine_call.route == "act"
    assert [check_request(gate, other).route for _ in range(2)] == ["act", "ask"]
    gate.execute_call(routine_call.id)
    flag_call(gate.store, routine_call.id, by="rey")
    assert "repeats call" in gate.queue.get(check_request(gate, request).review_id).why


def test_self_reviewed_repeats_are_routine_only_for_that_user(open_certified_gate):
    gate, (request,) = open_certified_gate(), make_acting_requests(1)
    approve_repeats(gate, request, 5, by="ana")
    assert check_request(gate, request, user="ana").route == "act"
    assert check_request(gate, request, user="bo").route == "ask"


def test_self_reviewed_approvals_clear_rejection_only_for_that_user(open_certified_gate):
    policy = {"tools": {"pay": ToolPolicy(idempotent=True)}}
    gate, (request,) = open_certified_gate(policy), make_acting_requests(1)
    wrong_call = check_request(gate, request, user="bo")
    gate.execute_call(wrong_call.id)
    flag_call(gate.store, wrong_call.id, by="rey")
    for _ in range(3):
        gate.queue.decide(check_request(gate, request).review_id, Decision("approve", "ana"))
    assert check_request(gate, request, user="ana").route == "act"
    assert check_request(gate, request, user="bo").route == "ask"


def test_thread_past_volume_bound_is_asked(open_certified_gate):
    gate, (*requests, last) = open_certified_gate(), make_acting_requests(12)
    calls = [check_request(gate, request, thread="long") for request in requests]
    assert [call.route for call in calls] == ["act"] * 10 + ["ask"]
    assert "10 calls of this thread ran unattended" in gate.queue.get(calls[-1].review_id).why
    assert check_request(gate, last).route == "act"


def test_hour_past_volume_bound_is_asked(open_certified_gate, advance_clock):
    gate = open_certified_gate()
    bound = 3 * fit_certified_guard().certificate.scopes[0].calls
    requests = make_acting_requests(3)
    key, now = compute_volume_keys("default", "")[1], time.time()
    with gate.store.write() as db:
        insert_entries(db, (Entry(key, "volume", str(i), str(i), now) for i in range(bound - 1)))
    assert [check_request(gate, request).route for request in requests[:2]] == ["act", "ask"]
    advance_clock(3601)
    assert check_request(gate, requests[2]).route == "act"


def test_export_and_import_keep_labels_self_reviewed(open_gate, tmp_path):
    gate, rng = open_gate([pay], policy=Policy(reviewers=["rey"])), random.Random(0)
    for by in ("ana", "rey"):
        gate.queue.decide(check_request(gate, make_request(rng)).review_id, Decision("approve", by))
    write_runs(export_runs(GuardRepository(gate.store)), tmp_path / "runs.jsonl")
    target = GuardRepository(open_gate([pay], store=":memory:").store)
    import_runs(target, read_runs(tmp_path / "runs.jsonl"), by="rey")
    examples = [example for run in export_runs(target) for example in run.examples()]
    assert sorted(example.self_reviewer for example in examples) == ["", "ana"]
