"""Gates of several sources share one store and one queue."""

import pytest
from typer.testing import CliRunner

from sayso import audit
from sayso.cli.main import app
from sayso.gate import Decision, Gate, ReviewService, Store
from sayso.gate._storage.threads import ThreadFilter, list_owned_threads, list_runnable_threads

PAY_SCHEMA = {"type": "object", "properties": {"iban": {"type": "string"}}}


def pay(amount: int) -> str:
    return "paid"


@pytest.fixture
def gates():
    with (
        Store(":memory:") as store,
        Gate([pay], store=store, learn=False) as python_gate,
        Gate({"pay": PAY_SCHEMA}, store=store, learn=False, source="mcp") as mcp_gate,
    ):
        python_gate.check_call("a", "pay", {"amount": 5})
        mcp_gate.check_call("b", "pay", {"iban": "X"})
        yield python_gate, mcp_gate


def test_list_pending_shows_source_of_each_review(gates):
    reviews = ReviewService(gates[0].queue).list_pending().reviews
    assert {review.thread: review.source for review in reviews} == {"a": "python", "b": "mcp"}


def test_pending_with_source_filter_omits_other_sources(gates):
    assert [review.thread for review in gates[0].queue.pending(source="mcp")] == ["b"]


def test_audit_search_and_timeline_show_source(gates):
    store = gates[0].store
    assert [call.source for call in audit.search(store, thread="b").calls] == ["mcp"]
    assert "source mcp" in audit.show(store, "b").summary


def test_edit_through_another_source_queue_uses_stored_schema_and_replays(gates):
    queue = gates[0].queue
    (review,) = queue.pending(source="mcp")
    queue.decide(review.id, Decision("edit", "ana", args={"iban": "Y"}))
    assert gates[1].get_call(review.call).args == {"iban": "Y"}
    assert audit.replay(queue.store, "b").matches


def test_decision_on_thread_without_graph_wakes_no_worker(gates):
    queue = gates[0].queue
    queue.decide(queue.pending(source="mcp")[0].id, Decision("approve", "ana"))
    with queue.store.read() as db:
        assert list_runnable_threads(db, "default", None) == []


def test_chat_list_omits_thread_without_graph(gates):
    gates[1].check_call("c", "pay", {}, user="ana")
    with gates[1].store.read() as db:
        assert list_owned_threads(db, ThreadFilter("ana", None, ""), None, 10) == []


def test_cli_lists_source_and_suggests_no_worker_for_thread_without_graph(gates):
    def run_command(*arguments):
        store = str(gates[0].store.path)
        return CliRunner().invoke(app, ["review", *arguments, "--store", store]).output

    assert "mcp" in run_command("list")
    output = run_command("approve", gates[0].queue.pending()[0].id, "--by", "ana")
    assert "approved" in output
    assert "worker" not in output
