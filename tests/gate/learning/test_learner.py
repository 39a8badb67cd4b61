"""Learning through the real graph and store."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from sayso.gate import GuardManager, NotFound, Store, list_guard_versions, load_interruptions
from sayso.gate.learning import _scheduler
from sayso.gate.learning.status import status
from sayso.guard import Policy
from tests.support.learning_agent import fit_certified_guard, refund


@contextmanager
def defer_background_round(harness):
    """Run the background round after the block, so that its input does not depend on timing."""
    with GuardManager(harness.store).hold_lease():
        yield
    for thread in threading.enumerate():
        if thread.name == "sayso-learning":
            thread.join()


def test_background_learning_certifies_guard_until_labels_are_withdrawn(
    open_harness, store_location, monkeypatch
):
    monkeypatch.setattr(_scheduler, "_DELAY_PER_SECOND_WORKED", 0)
    monkeypatch.setattr(_scheduler, "_BUSY_RETRY_SECONDS", 0)
    harness = open_harness(store_location, learn=True)
    store = harness.store
    assert "first guard will be fitted after 30 more answers" in str(status(store))
    progress_messages, act_count = set(), 0
    while not act_count:
        with defer_background_round(harness):
            act_count = harness.process_threads(10, round_interval=0)
        progress_messages.add(status(store).missing)
        assert harness.thread_count < 800
    guard_status, interruptions = status(store), load_interruptions(store)
    assert any("needs about" in message for message in progress_messages if message)
    assert guard_status.headline.startswith("Runs alone today")
    assert "at most 3.125%" in str(guard_status)
    assert [tool.threshold is not None for tool in guard_status.tools] == [True, False]
    assert all(interruptions.asked[: interruptions.marks["certified"][0] - 1])
    assert not all(interruptions.asked)

    with defer_background_round(harness):
        harness.agent.reject(harness.propose_call(good=False).pending[0].id, by="bo")
    assert harness.loop.withdraw_labels("bo") == 1
    assert status(store).certificate
    assert harness.loop.withdraw_labels(" ANA ") > 100
    assert "labels by" in harness.propose_call().pending[0].why
    assert not any(version.certificate for version in list_guard_versions(store))
    with pytest.raises(NotFound, match="no labels"):
        harness.loop.withdraw_labels("ana")


def test_background_learning_finishes_before_process_exits(tmp_path):
    script = """
import sys
from tests.support.learning_agent import PaymentAgentHarness
PaymentAgentHarness(sys.argv[1]).process_threads(30, round_interval=0)
PaymentAgentHarness(sys.argv[1], seed=1, learn=True).propose_call()
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "s.db"], capture_output=True)
    assert result.stderr == b""
    assert result.returncode == 0
    with Store(tmp_path / "s.db") as store:
        assert status(store).guard


def test_close_with_caller_owned_store_finishes_round_and_stops_thread(open_harness):
    (owner := open_harness()).process_threads(30, round_interval=0)
    earlier_threads = set(threading.enumerate())
    harness = open_harness(owner.store, seed=1, learn=True)
    harness.propose_call()
    harness.agent.close()
    assert status(owner.store).guard
    assert "sayso-learning" not in [t.name for t in set(threading.enumerate()) - earlier_threads]


def test_evaluate_call_after_rejection_asks_similar_call_on_every_host(certified, open_harness):
    other_host = open_harness(certified.store, seed=1)
    other_host.propose_until(asked=False)
    certified.agent.reject(certified.propose_until(asked=True).pending[0].id, by="ana")
    (review,) = other_host.propose_call(request=certified.last_request).pending
    assert "recently refused" in review.why
    assert other_host.propose_until(asked=False)


def test_evaluate_call_in_shadow_mode_asks_and_counts_possible_acts(open_harness):
    harness = open_harness(guard=fit_certified_guard(), policy=Policy(shadow=True))
    assert harness.process_threads(30, round_interval=0) == 0
    guard_status = status(harness.store)
    assert guard_status.recent.would_act == guard_status.recent.checked > 10
    assert f"{guard_status.recent.would_act} would have run alone" in str(guard_status)


def test_evaluate_call_changed_tool_is_asked(certified, open_harness):
    def pay(account: str, amount: int, currency: str = "EUR") -> str:
        """Pay an account."""

    harness = open_harness(certified.store, tools=[pay, refund], seed=1)
    assert "have changed since it was certified" in harness.propose_call().pending[0].why
    assert status(harness.store).headline == "Nothing runs alone today."


def test_evaluate_call_new_agent_model_is_asked_until_certified(open_harness):
    harness = open_harness(guard=fit_certified_guard(), model_name="newer")
    assert harness.process_threads(30) == 0
    assert "does not cover the agent model newer" in str(status(harness.store))
    assert "newer needs about" in status(harness.store).missing
    assert harness.process_threads(50) > 0
    guard_status = status(harness.store)
    assert guard_status.guard == fit_certified_guard().version
    assert guard_status.certificate.models == ("newer", "scripted")


def test_evaluate_call_other_agent_in_same_store_has_no_guard(certified, open_harness):
    other_agent = open_harness(certified.store, name="other", seed=1)
    assert other_agent.propose_call().pending[0].p_allow is None
    assert status(certified.store, "default").certificate
