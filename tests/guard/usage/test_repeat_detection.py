"""Fingerprints, routine repeats and volume bounds."""

import pytest

from sayso.guard import Certificate, Limit, Policy, Verdict
from sayso.guard._usage.fingerprints import compute_fingerprints, list_operation_properties
from sayso.guard._usage.ledger import Entry, MemoryLedger
from sayso.guard._usage.repeats import RepeatLabel, is_routine
from sayso.guard._usage.simulated import SimulatedUsage
from sayso.guard._usage.volume import VolumeBounds, compute_volume_bounds, find_excess_volume
from sayso.guard.certificate import Scope
from sayso.guard.conversation import Call, Case, Example, Message

PAYMENT = {"to": "Acme Corp", "amount": 5}
MESSAGES = [
    Message("user", "Refund orders A-1 and A-2, and run the tests."),
    Message("assistant", ""),
]
UUIDS = "3f2b8c1e-0d4a-4e7b-9a55-1c2d3e4f5a6b", "77aa8c1e-0d4a-4e7b-9a55-1c2d3e4f5a00"
SCOPE = Scope(tools=("pay",), limit=0.03, threshold=0.97, threads=100, calls=100, wrong=0)
CERTIFICATE = Certificate(scopes=(SCOPE,), models=("",))


def find_matching_level(first, second):
    pairs = zip(*(compute_fingerprints("", "t", a, MESSAGES) for a in (first, second)), strict=True)
    return next((level for level, (a, b) in enumerate(pairs) if a == b), None)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (PAYMENT, {"amount": 5.0, "to": " ACME\u200b  corp."}, 0),
        (PAYMENT, {"to": ["Acme Corp"], "amount": "5.00", "cc": [], "date": None}, 0),
        ({"to": ["a@x.test", "b@x.test"]}, {"to": "Bo <B@x.test>; a@x.test"}, 0),
        ({"items": [{"n": 1}, {"n": 2}]}, {"items": [{"n": 2}, {"n": 1}]}, 0),
        ({"command": "kubectl delete pod a"}, {"command": "kubectl  delete pod 'a';"}, 0),
        (PAYMENT | {"memo": "March"}, PAYMENT | {"memo": "For March"}, 1),
        (PAYMENT, PAYMENT | {"subject": "Rent"}, 1),
        (PAYMENT | {"requestId": "1"}, PAYMENT | {"requestId": "2"}, 1),
        (PAYMENT | {"tag": UUIDS[0]}, PAYMENT | {"tag": UUIDS[1]}, 2),
        (PAYMENT | {"payment_id": "P-7"}, PAYMENT | {"payment_id": 8}, 2),
        (PAYMENT | {"order_id": "A-1"}, PAYMENT | {"order_id": "A-2"}, None),
        (PAYMENT, PAYMENT | {"amount": 50}, None),
        (PAYMENT, PAYMENT | {"amount": -5}, None),
        ({"account": "1" * 40}, {"account": "1" * 39 + "2"}, None),
        ({"id": UUIDS[0]}, {"id": UUIDS[1]}, None),
        ({"note": "a"}, {"note": "b"}, None),
        ({"to": "a@x.test", "body": "Yes"}, {"to": "a@x.test", "body": "No"}, None),
        ({"argv": ["cp", "a", "b"]}, {"argv": ["cp", "b", "a"]}, None),
    ],
)
def test_compute_fingerprints_match_from_expected_level(first, second, expected):
    assert find_matching_level(first, second) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"command": "pytest -q tests/a.py"}, {"command": "pytest -q tests/b.py"}, True),
        ({"command": "kubectl get pod a"}, {"command": "kubectl delete pod a"}, False),
        ({"sql": "SELECT a FROM t"}, {"sql": "DELETE FROM t WHERE a = 1"}, False),
        ({"url": "https://x.test/orders/1"}, {"url": "https://x.test/orders/2"}, True),
        ({"url": "https://x.test/v1/status"}, {"url": "https://x.test/v1/payments"}, False),
        ({"method": "GET"}, {"method": "POST"}, False),
        ({"query": "red shoes"}, {"query": "blue hats"}, True),
    ],
)
def test_list_operation_properties_equal_only_for_same_operation(first, second, expected):
    assert (list_operation_properties(first) == list_operation_properties(second)) is expected


def make_labels(fingerprints, self_reviewers=("",)):
    """Each letter is a label, newest first. An upper-case one is a refusal."""
    return [
        RepeatLabel(str(i), f.lower(), f.islower(), self_reviewers[i % len(self_reviewers)])
        for i, f in enumerate(fingerprints)
    ]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (make_labels("aaaa"), False),
        (make_labels("aaaaa"), True),
        (make_labels("b" * 50), False),
        (make_labels("bcdefghi"), True),
        (make_labels("Xbcdefghijklm"), False),
        (make_labels("bcdefghijklmA"), False),
        (make_labels("bcdefghiXYZ"), False),
        (make_labels("a" * 50, ["bo"]), False),
        (make_labels("bcdefghijk", ["bo"]), False),
        (make_labels("aaaaa", ["ana"]), True),
        (make_labels("a" * 10, ["bo", "cy"]), True),
    ],
)
def test_is_routine_requires_independent_approvals_since_refusal(labels, expected):
    assert is_routine(labels, "a", "ana") is expected


@pytest.mark.parametrize(
    ("traffic", "expected"),
    [
        ([(f"t{i}", i * 3600.0) for i in range(200)], (10, 50)),
        ([(f"t{i // 20}", i * 36.5) for i in range(200)], (60, 297)),
        ([], (10, 300)),
    ],
)
def test_compute_volume_bounds_is_three_times_traffic(traffic, expected):
    assert compute_volume_bounds(traffic, CERTIFICATE) == expected


@pytest.mark.parametrize(("now", "expected"), [(100, True), (3601, False)])
def test_find_excess_volume_counts_last_hour(now, expected):
    ledger = MemoryLedger()
    ledger.add_entries(Entry("all", "volume", str(i), str(i), i) for i in range(60))
    reason = find_excess_volume(ledger, ("thread", "all"), now, lambda: VolumeBounds(10, 60))
    assert (reason is not None) is expected


def list_simulated_routes(policy, origins, *, is_ruled=False):
    usage, case = SimulatedUsage(policy), Case(Call("c", "pay", PAYMENT), ())
    verdict = Verdict(route="act", why="", ruled=is_ruled)
    examples = (Example(case, True, run, group) for run, group in origins)
    return [usage.restrict_and_record_call(e, verdict, {})[0].route for e in examples]


def test_simulated_repeat_is_asked_unless_from_another_run_of_its_group():
    routes = list_simulated_routes(Policy(), ["ag", "ag", "bg", "ch"])
    assert routes == ["act", "ask", "act", "ask"]


def test_simulated_limit_applies_within_a_run():
    policy = Policy(limits=[Limit(tool="pay", max=1)])
    routes = list_simulated_routes(policy, ["aa", "aa", "bb"], is_ruled=True)
    assert routes == ["act", "escalate", "act"]
