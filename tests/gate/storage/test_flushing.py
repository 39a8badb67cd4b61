"""Uses SQLite's statement trace to check that nothing depends on an unflushed commit."""

import re
from contextlib import closing

import pytest

from sayso.agent._graph.checkpointer import get_checkpointer
from sayso.gate._storage import engines
from tests.support.integrations import APPROVE, INTEGRATIONS, IntegrationHarness
from tests.support.payments import ALLOW, PAY

WRITE_STATEMENT = re.compile(r"(?:INSERT(?: OR \w+)? INTO|UPDATE|DELETE FROM) (\w+)")


@pytest.fixture
def unflushed_tables(monkeypatch):
    """The live set of tables with committed changes that a power failure could lose."""
    tables, connect = set(), engines.connect_sqlite

    def connect_with_trace(path, *, durable):
        connection, state = connect(path, durable=durable), {"flush": durable, "changed": set()}

        def trace_statement(sql):
            if sql.startswith("PRAGMA synchronous"):
                state["flush"] = sql.endswith("FULL")
            elif match := WRITE_STATEMENT.match(sql):
                state["changed"].add(match[1])
            elif sql == "COMMIT" and state["changed"]:
                tables.update(state["changed"] - {"sayso_leases"})
                state["changed"] = set()
                if state["flush"]:
                    tables.clear()

        connection.set_trace_callback(trace_statement)
        return connection

    monkeypatch.setattr(engines, "connect_sqlite", connect_with_trace)
    return tables


@pytest.fixture(params=INTEGRATIONS)
def harness(request, tmp_path, unflushed_tables):
    with closing(
        IntegrationHarness(str(tmp_path / "sayso.db"), request.param)
    ) as integration_harness:
        yield integration_harness


def test_send_flushes_before_each_tool_call_and_reply(harness, unflushed_tables):
    unflushed_at_payment = []
    harness.on_payment = lambda: unflushed_at_payment.append(set(unflushed_tables))
    assert harness.build_agent([PAY, PAY, "Done."], ALLOW).send("t", "Pay").reply == "Done."
    assert unflushed_at_payment == [set(), set()]
    assert unflushed_tables == set()


def test_graph_invoke_flushes_interrupt_and_decision(harness, unflushed_tables):
    agent = harness.build_agent()
    (interrupt,) = harness.invoke_graph(agent, "Pay")
    assert unflushed_tables == set()
    assert harness.resume_graph(agent, interrupt, APPROVE) == []
    assert unflushed_tables == set()


def test_put_writes_after_next_checkpoint_flushes(harness, unflushed_tables):
    agent = harness.build_agent(["Hello."])
    agent.send("t", "Hi")
    checkpointer = get_checkpointer(agent.store)
    latest = checkpointer.get_tuple({"configurable": {"thread_id": "t"}})
    checkpointer.put_writes(latest.config, [("note", "in time")], "one")
    assert unflushed_tables == {"writes"}
    checkpointer.put_writes(latest.parent_config, [("note", "late")], "other")
    assert unflushed_tables == set()


def test_write_without_flush_appears_in_trace(harness, unflushed_tables):
    with harness.build_agent().store.write(flush=False) as db:
        db.exec_driver_sql("UPDATE sayso_setups SET used_at = 1")
    assert unflushed_tables == {"sayso_setups"}
