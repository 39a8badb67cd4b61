"""Exact search, threads by person, exports that follow a search, and readable policies."""

import csv
import io
from datetime import datetime

import pytest

from sayso import audit
from sayso.gate import Decision, Gate, NotFound
from sayso.guard import InputError, Policy

POLICY = {
    "rules": [{"tool": "pay", "action": "escalate", "when": {"amount": {"gt": 100}}}],
    "tools": {"pay": {"costs": {"wrong": 50}}},
    "expiry": {"ask_seconds": 86400},
    "guidance": "Refunds go to the buyer.",
}
CALLS = {
    "one": {"to": "AC-1", "amount": 5},
    "ten": {"to": "AC-10", "amount": 50, "extra": {"accounts": ["AC-1"]}},
    "mar-1": {"to": "ac-1", "amount": 1, "extra": {"note": "x" * 40_000, "pin": "739184"}},
}


def pay(to: str, amount: float, extra: dict | None = None) -> str:
    """Send money."""
    return "paid"


def write_file(path: str, content: str) -> str:
    """Write a file."""
    return "written"


@pytest.fixture
def gate(store_location):
    policy = Policy.model_validate(POLICY)
    with Gate([pay, write_file], policy=policy, store=store_location, learn=False) as gate:
        for thread, args in CALLS.items():
            call = gate.check_call(thread, "pay", args, user=f"owner of {thread}")
            if thread == "ten":
                gate.queue.decide(call.review_id, Decision("reject", "Rae"))
        yield gate


def read_csv_rows(store, **filters):
    return list(csv.DictReader(io.StringIO(audit.calls_csv(store, **filters))))


def test_search_with_argument_or_exact_matches_whole_values(gate):
    for filters, expected_threads in [
        ({"text": "AC-1"}, ["mar-1", "ten", "one"]),
        ({"text": "AC-1", "exact": True}, ["ten", "one"]),
        ({"text": "AC-1", "exact": True, "argument": "to"}, ["one"]),
        ({"text": "AC-1", "exact": True, "argument": "extra.accounts"}, ["ten"]),
        ({"text": "ac-", "argument": "extra"}, ["ten"]),
        ({"text": "5.00", "exact": True}, ["one"]),
        ({"argument": "extra.note"}, ["mar-1"]),
        ({"argument": "t"}, []),
        ({"text": "739184", "exact": True, "argument": "extra.pin"}, []),
    ]:
        threads = [call.thread for call in audit.search(gate.store, **filters).calls]
        assert threads == expected_threads, filters


def test_threads_with_person_returns_owned_and_decided_threads(gate):
    for person, expected_threads in [("OWNER OF ONE", ["one"]), ("rae", ["ten"]), ("ra", [])]:
        assert [t.id for t in audit.threads(gate.store, person=person)] == expected_threads


def test_exports_with_filters_hold_only_matches(gate):
    assert [row["thread"] for row in read_csv_rows(gate.store, text="AC-10")] == ["ten"]
    assert audit.select_threads(gate.store, text="AC-1", exact=True) == ["one", "ten"]
    assert audit.select_threads(gate.store, ["one"], text="AC-1", exact=True) == ["one"]
    assert audit.select_threads(gate.store, person="rae") == ["ten"]
    assert audit.select_threads(gate.store, text=None, exact=False) is None
    with pytest.raises(InputError, match="nothing to export"):
        audit.select_threads(gate.store, tool="write_file")


def test_calls_csv_cells_keep_their_type_and_fit_spreadsheet(gate):
    row = read_csv_rows(gate.store)[-1]
    assert datetime.fromisoformat(row["time"]).tzinfo is None
    assert row["thread"] == "'mar-1"
    assert len(row["args"]) < 32_767
    assert row["args"].endswith("more characters]")


def test_show_policy_of_verdict_describes_rules_costs_and_tools(gate):
    (verdict,) = (e.record for e in audit.show(gate.store, "one").entries if e.kind == "verdict")
    sections = audit.show_policy(gate.store, verdict.setup).sections
    assert "amount" in sections["Rules"][0]
    assert sections["Guard"][1].startswith("Costs of pay: wrong 50, ask 0.5")
    assert "An unanswered ask is escalated after 86,400 s." in sections["Reviews"]
    assert sections["Tools"] == ("pay(to, amount, extra)", "write_file(path, content)")
    assert "Limits" not in sections
    with pytest.raises(NotFound):
        audit.show_policy(gate.store, "absent")


def test_show_verdict_on_code_omits_names_that_resemble_links(gate):
    content = "import os\nos.path.join(app.log, self.name)\nrequest.user.id\n"
    gate.check_call("code", "write_file", {"path": "app.py", "content": content})
    (entry,) = (e for e in audit.show(gate.store, "code").entries if e.kind == "verdict")
    assert len(entry.record.verdict.evidence.sources) > 3
    assert [line for line in entry.details if "content" in line] == [
        "content is in the agent's own words."
    ]
