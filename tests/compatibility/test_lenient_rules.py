"""Verdicts recorded under rule version 1 replay under it, and new calls use the current rules."""

import gzip

import pytest

from sayso.agent import Queue, Store, audit
from sayso.guard import Policy
from sayso.guard._learning.trial import compute_policy_digest
from tests.compatibility.lenient_rules import CALLS, FIXTURE, RULES, run_call


@pytest.fixture
def store(tmp_path):
    (path := tmp_path / "store.db").write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    with Store(path) as opened_store:
        yield opened_store


def test_replay_released_threads_matches(store):
    assert [replay.divergence for replay in audit.replay_all(store)] == [None, None]


def test_verify_after_fork_of_released_thread_passes(store):
    audit.fork(store, "absent", at=1)
    assert audit.verify(store).ok


def test_replay_bundle_of_released_threads_matches(store, tmp_path):
    audit.export_bundle(store, tmp_path / "bundle.zip")
    with audit.Bundle(tmp_path / "bundle.zip") as bundle:
        assert [replay.divergence for replay in audit.replay_all(bundle)] == [None, None]


@pytest.mark.parametrize(("name", "expected_route"), [("absent", "escalate"), ("parent", "ask")])
def test_same_call_on_released_store_is_held_and_replays(store, name, expected_route):
    run_call(store, RULES, "new", CALLS[name])
    assert [review.route for review in Queue(store).pending()] == [expected_route]
    with Store(store.name) as reopened_store:
        assert audit.replay(reopened_store, "new").matches


def test_policy_digest_of_released_rules_is_unchanged():
    assert compute_policy_digest(Policy(rules=RULES)) == "97ab7cbda68f"
