import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect, select, text

from sayso.agent import NotFound, audit
from sayso.agent.testing import call
from sayso.audit._seals import SealBody, append_seal
from sayso.gate._storage.event_log import compute_body_digest
from sayso.gate._storage.tables.threads import records
from sayso.gate.learning._examples import load_training_examples
from sayso.guard import Guard, Scorer
from tests.support.payments import PaymentHarness
from tests.support.store_tampering import (
    append_decompressed_streams,
    execute_sql,
    find_step_id,
    replace_in_record,
)

# The user's name, request, argument and reason, which are stored in different tables.
PRIVATE_WORDS = [b"ulrike", b"xylophone", b"quokka", b"zeppelin"]


def find_private_words(store):
    """Return those in any cell of any table, or anywhere in a SQLite file and its WAL."""
    with store.read() as db:
        tables = inspect(db).get_table_names()
        rows = [row for table in tables for row in db.execute(text(f"SELECT * FROM {table}"))]
    contents = [
        append_decompressed_streams(cell) if isinstance(cell, bytes) else str(cell).encode()
        for row in rows
        for cell in row
    ]
    if store.path:
        # Closing a file drops this process's locks on it, so another process reads it.
        paths = [path for path in (store.path, Path(f"{store.path}-wal")) if path.exists()]
        contents.append(append_decompressed_streams(subprocess.check_output(["cat", *paths])))
    return [word for word in PRIVATE_WORDS if any(word in content for content in contents)]


def create_cited_thread(harness):
    """Create "t" with forks and labels, and "u", whose verdict cites "t". Return the agent."""
    agent = harness.build_agent([call("pay", to="acme", amount=5, memo="quokka"), "Done."])
    turn = agent.send("t", "Pay for the xylophone. " + "Thanks. " * 50, user="ulrike")
    agent.reject(turn.pending[0].id, by="ulrike", reason="zeppelin")
    agent.fork(agent.fork("t", 1, name="child").thread, 1, name="grandchild")
    agent.learner.loop.install(Guard(Scorer.fit(load_training_examples(agent.store, "default"))))
    agent = harness.build_agent([call("pay", to="acme", amount=5, memo="rent"), "Done."])
    agent.send("u", "Pay the rent")
    assert "quokka" in audit.show(agent.store, "u").model_dump_json()
    return agent


@pytest.fixture
def sqlite_agent(tmp_path):
    with closing(PaymentHarness(str(tmp_path / "sayso.db"))) as harness:
        yield create_cited_thread(harness)


def test_erase_cited_thread_removes_all_content_and_store_still_verifies(harness):
    agent = create_cited_thread(harness)
    store, head = agent.store, audit.seal(agent.store).digest
    assert find_private_words(store) == PRIVATE_WORDS
    erasure = audit.erase(store, "t", by="dpo", reason="Asked for.")
    assert erasure.threads == ("t", "child", "grandchild")
    assert erasure.amended == 1
    assert find_private_words(store) == []
    verification = audit.verify(store, head)
    assert verification.problems == ()
    assert set(verification.erased) == set(erasure.threads)
    assert verification.amended == 1
    assert "erased by dpo (Asked for.)" in audit.show(store, "t").summary
    agent.send("v", "Pay the rent")
    assert find_private_words(store) == []
    assert [replay.divergence for replay in audit.replay_all(store)] == [None, None]


def test_erased_fork_cannot_be_replayed_resumed_or_forked(harness):
    agent = create_cited_thread(harness)
    audit.erase(agent.store, "t", by="dpo")
    for operation in (agent.replay, agent.resume, lambda thread: agent.fork(thread, 1)):
        with pytest.raises(NotFound, match="was erased"):
            operation("child")
    assert audit.erase(agent.store, "t", by="dpo").seal is None


def test_export_after_erasure_verifies_and_replays(harness, tmp_path):
    store = create_cited_thread(harness).store
    audit.erase(store, "t", by="dpo")
    for threads in (None, ["t", "u"]):
        audit.export_bundle(store, tmp_path / "bundle.zip", threads)
        with audit.Bundle(tmp_path / "bundle.zip") as bundle:
            assert audit.verify(bundle).problems == ()
            assert audit.replay(bundle, "u").divergence is None


def test_erase_with_own_checkpointer_deletes_thread_and_forks_from_it(sqlite_agent):
    deleted_threads = []

    class Checkpointer:
        delete_thread = staticmethod(deleted_threads.append)

    audit.erase(sqlite_agent.store, "t", by="dpo", checkpointer=Checkpointer())
    assert deleted_threads == ["t", "child", "grandchild"]


def test_verify_verdict_change_disguised_as_erasure_is_detected(sqlite_agent):
    store, step = sqlite_agent.store, find_step_id(sqlite_agent, "verdict", thread="u")
    head = audit.seal(store).digest
    replace_in_record(store, "u", step, '"origin":"user"', '"origin":"tool"')
    with store.write() as db:
        row = db.execute(select(records).filter_by(thread="u", step=step)).one()
        append_seal(db, SealBody(amended={"u": {step: compute_body_digest(row.salt, row.body)}}))
    assert "a verdict changed after it was sealed" in audit.verify(store, head).problems[0].says


def test_verify_changed_guard_names_it(sqlite_agent):
    execute_sql(sqlite_agent.store, "UPDATE sayso_guards SET scorer = x'00'")
    (problem,) = audit.verify(sqlite_agent.store).problems
    assert re.fullmatch(r"guard \w+ was changed", problem.says)
