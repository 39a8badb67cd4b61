"""A guard of format 1 replays its verdicts, but loses its certificate and is refitted."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from sayso.agent import Agent
from sayso.gate import list_guard_versions
from sayso.gate.learning.status import status
from sayso.guard import Certificate, Guard
from tests.compatibility.generate_fixtures import build_agent

RELEASE_DIRECTORY = Path(__file__).with_name("0.1.0")
SCOPE = {"tools": ["pay"], "alone": False, "limit": 0.03125, "threshold": 0.5}
CERTIFICATE = {
    "confidence": 0.95,
    "scopes": [SCOPE | {"threads": 120, "calls": 120, "wrong": 0}],
    "models": ["scripted"],
    "rules": [],
    "definitions": {},
}


def open_certified_store(tmp_path, *, pinned=False) -> Agent:
    """Open the released store, after giving its guard a certificate in the released format."""
    path = tmp_path / "store.db"
    path.write_bytes(gzip.decompress((RELEASE_DIRECTORY / "store.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as db, db:
        state = json.loads(db.execute("SELECT state FROM sayso_learning").fetchone()[0])
        state |= {"certificate": CERTIFICATE, "pinned": pinned}
        db.execute("UPDATE sayso_learning SET state = ?", (json.dumps(state),))
        db.execute("UPDATE sayso_guards SET certificate = ?", (json.dumps(CERTIFICATE),))
    return build_agent(path)


def test_outdated_guard_before_any_round_may_not_act(tmp_path):
    with open_certified_store(tmp_path) as agent:
        turn = agent.send("new", "Pay AC-7 41")
        record = next(step.record for step in agent.history("new") if step.kind == "verdict")
        assert turn.pending
        assert "earlier version of sayso" in record.grounds["permission"]
        assert status(agent.store).headline == "Nothing runs alone today. The guard is outdated."


@pytest.mark.parametrize("pinned", [False, True])
def test_outdated_guard_is_withdrawn_and_refitted_in_first_round(tmp_path, pinned):
    with open_certified_store(tmp_path, pinned=pinned) as agent:
        assert [event.kind for event in agent.learner.learn()] == ["withdrawn", "fitted", "adopted"]
        old, new = list_guard_versions(agent.store)
        assert "earlier version of sayso" in old.withdrawn
        assert new.in_use
        assert agent.replay("edited").matches


def test_install_outdated_guard_withdraws_its_certificate():
    guard = Guard.open(RELEASE_DIRECTORY / "guard")
    with build_agent(":memory:") as agent:
        agent.learner.loop.install(replace(guard, certificate=Certificate(**CERTIFICATE)))
        assert status(agent.store).certificate is None
        assert "refit will replace it after 30 more answers" in status(agent.store).missing


def test_released_certificate_serializes_unchanged():
    assert Certificate(**CERTIFICATE).model_dump(mode="json") == CERTIFICATE
