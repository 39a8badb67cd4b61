import time

import pytest

from sayso.agent import audit
from sayso.agent.testing import call
from sayso.gate import flag_call
from sayso.guard import Policy
from sayso.guard.errors import InputError
from tests.support import histories
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard


@pytest.fixture
def store_and_time(harness):
    """A store with the threads "t", "u" and the fork "f", and a time between "t" and "u"."""
    agent = histories.run_edit_with_two_approvers(harness)
    middle_time = time.time()
    script = [[call("pay", to='ÉCOLE "100%"', amount=1), call("pay", to="bo", amount=1)], "Done."]
    harness.build_agent(script, histories.ALLOW_SMALL).send("u", "Pay")
    agent.fork("t", 1, name="f")
    return agent.store, middle_time


def test_search_with_each_filter_returns_matching_calls(store_and_time):
    store, middle_time = store_and_time
    for filters, expected_threads in [
        ({}, ["u", "u", "t"]),
        ({"forks": True}, ["f", "u", "u", "t"]),
        ({"tool": "wire"}, []),
        ({"person": " ANA"}, ["t"]),
        ({"person": "bob"}, ["t"]),
        ({"person": "uma"}, ["t"]),
        ({"route": "act"}, ["u", "u"]),
        ({"since": middle_time}, ["u", "u"]),
        ({"until": middle_time}, ["t"]),
        ({"since": "2001-01-01", "until": "2001-01-01T12:00+02:00"}, []),
        ({"text": "900"}, ["t"]),
        ({"text": "5.0"}, ["t"]),
        ({"text": "école"}, ["u"]),
        ({"text": '"100%"'}, ["u"]),
        ({"text": "1_0"}, []),
    ]:
        threads = [call.thread for call in audit.search(store, **filters).calls]
        assert threads == expected_threads, filters


def test_search_and_threads_with_cursor_return_next_page(store_and_time):
    store, _ = store_and_time
    first_page = audit.search(store, limit=1)
    last_page = audit.search(store, limit=2, after=first_page.next)
    assert (*first_page.calls, *last_page.calls) == audit.search(store).calls
    assert last_page.next is None
    assert [thread.id for thread in audit.threads(store, after="f")] == ["u", "t"]


def test_whatif_on_either_database_skips_forks(store_and_time):
    result = audit.whatif(store_and_time[0], Policy())
    assert result.calls == 3
    assert result.moves == {"act -> ask": 2}


@pytest.mark.parametrize("filters", [{"route": "run"}, {"since": "01/02/2026"}, {"limit": -1}])
def test_search_invalid_filter_raises_input_error(memory_harness, filters):
    with pytest.raises(InputError):
        audit.search(memory_harness.build_agent().store, **filters)


def test_search_and_csv_flagged_call_name_who_flagged_it():
    harness = PaymentAgentHarness(guard=fit_certified_guard())
    with harness.agent:
        harness.propose_call()
        turn = harness.propose_until(asked=False)
        flag_call(harness.store, harness.get_verdict_record(turn).call, by="ana")
        calls = audit.search(harness.store).calls
        assert [(c.thread, c.flagged_by) for c in calls if c.flagged_by] == [(turn.thread, "ana")]
        assert audit.calls_csv(harness.store, [turn.thread]).strip().endswith(",ana")
