import pytest

from sayso.agent import StoreError, audit
from sayso.guard.errors import InputError
from tests.support import histories
from tests.support.store_tampering import execute_sql, recompute_chain, replace_in_record

RECORDS = "sayso_records"
TABLES = ("sayso_records", "sayso_calls", "sayso_reviews", "sayso_labels")
DELETE_THREAD = (
    "DELETE FROM sayso_threads WHERE id = 't'",
    *(f"DELETE FROM {table} WHERE thread = 't'" for table in TABLES),
)


@pytest.fixture
def store(memory_harness):
    return histories.run_approval(memory_harness).store


def list_problems(store, head=None):
    return [str(problem) for problem in audit.verify(store, head).problems]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ([f"UPDATE {RECORDS} SET body = replace(body, 'uma', 'eve')"], "step 6: the record was ch"),
        ([f"UPDATE {RECORDS} SET at = at + 1 WHERE step = 4"], "step 4: the hash chain is broken"),
        ([f"UPDATE {RECORDS} SET body = x'ff' WHERE step = 4"], "a value of the wrong type"),
        ([f"UPDATE {RECORDS} SET body = NULL WHERE step = 2"], "step 2: the record's content was"),
        ([f"DELETE FROM {RECORDS} WHERE step = 6"], "step 6: the record was removed"),
        ([f"DELETE FROM {RECORDS} WHERE step > 7"], "step 8: records 8 to 10 were removed"),
        (
            [
                f"UPDATE {RECORDS} SET step = step + 100 WHERE step IN (6, 7)",
                f"UPDATE {RECORDS} SET step = 113 - step WHERE step > 100",
            ],
            "step 6: the hash chain is broken",
        ),
        (["UPDATE sayso_threads SET erased_at = 1"], "no seal records an erasure"),
        (["UPDATE sayso_calls SET args = '{}', route = 'act'"], "log in args, route"),
        (["UPDATE sayso_calls SET state = 'cleared'"], "log in state"),
        (["UPDATE sayso_reviews SET decided_by = 'eve'"], "log in decided_by"),
        (["UPDATE sayso_reviews SET owner_key = 'eve'"], "log in owner_key"),
        (["DELETE FROM sayso_reviews"], "was removed from sayso_reviews"),
        (["UPDATE sayso_calls SET id = 'other'"], "sayso_calls, but not in the event log"),
        (["UPDATE sayso_setups SET body = replace(body, '20.0', '2.0')"], "and tools) was changed"),
        (["DELETE FROM sayso_setups"], "which verdicts use, was removed"),
        (DELETE_THREAD[:2], "the thread was removed, but sayso_calls refers to it"),
    ],
)
def test_verify_tampered_store_names_the_change(store, statements, expected):
    assert list_problems(store) == []
    execute_sql(store, *statements)
    assert expected in list_problems(store)[0]


def test_verify_removed_thread_is_detected_by_seal_then_by_external_head(harness):
    store = histories.run_approval(harness).store
    head = audit.seal(store).digest
    assert audit.seal(store).digest == head
    assert list_problems(store, head.upper()) == []
    execute_sql(store, *DELETE_THREAD)
    assert list_problems(store) == ['thread "t": the thread was removed, but a seal refers to it']
    execute_sql(store, "DELETE FROM sayso_seals")
    assert list_problems(store) == []
    assert "truncated or rewritten" in list_problems(store, head)[0]


def test_verify_rewrite_with_recomputed_chain_is_detected_by_seal(store):
    audit.seal(store)
    replace_in_record(store, "t", 2, "acme 5", "acme 500")
    recompute_chain(store, "t")
    assert "rewritten at or before this step" in list_problems(store)[0]
    with pytest.raises(StoreError, match="not sealed"):
        audit.seal(store)


def test_verify_truncated_thread_is_detected_by_seal(store):
    audit.seal(store)
    execute_sql(store, f"DELETE FROM {RECORDS} WHERE step > 9")
    recompute_chain(store, "t")
    assert list_problems(store) == [
        'thread "t" step 10: the thread was truncated; 10 steps were sealed'
    ]


def test_verify_changed_agent_is_detected_by_seal(store):
    audit.seal(store)
    execute_sql(store, "UPDATE sayso_threads SET agent = 'other'")
    assert "changed after it was sealed" in list_problems(store)[0]


def test_verify_changed_seal_names_the_seal(store):
    audit.seal(store)
    execute_sql(store, """UPDATE sayso_seals SET body = replace(body, '"t"', '"u"')""")
    assert list_problems(store) == ["seal 1 was changed, or the previous seal was removed"]


def test_verify_earlier_head_passes_after_store_grows(memory_harness):
    agent = memory_harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    first, thread_head = audit.seal(agent.store), audit.show(agent.store, "t").thread.head
    agent.approve(review.id, by="ana")
    assert audit.verify(agent.store).unsealed == 5
    second = audit.seal(agent.store)
    assert second.number == 2
    assert audit.verify(agent.store).unsealed == 0
    for head in (first.digest, second.digest, thread_head):
        assert list_problems(agent.store, head) == []


def test_verify_malformed_head_raises_input_error(store):
    with pytest.raises(InputError, match="64 hexadecimal characters"):
        audit.verify(store, "abc")


def test_verify_start_of_rejected_call_reports_invalid_transition(store):
    replace_in_record(store, "t", 6, '"approve"', '"reject"')
    recompute_chain(store, "t")
    expected = 'thread "t" step 7: a call cannot change from state waiting to started'
    assert list_problems(store) == [expected]
