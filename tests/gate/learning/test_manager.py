import pytest

from sayso.gate import GuardManager, ThreadBusy, list_guard_versions
from sayso.gate.learning.status import status
from sayso.guard import InputError
from tests.support.learning_agent import fit_certified_guard


def test_learn_while_lease_is_held_raises_thread_busy(certified):
    with certified.loop.hold_lease(), pytest.raises(ThreadBusy):
        GuardManager(certified.store).learn(wait=0)


def test_learn_after_drift_withdraws_certificate_permanently(open_harness):
    harness = open_harness(guard=fit_certified_guard(1))
    harness.loop.install(drifting_guard := fit_certified_guard())
    harness.loop.pin()
    while status(harness.store).certificate:
        harness.process_threads(4, noise_rate=0.8, round_interval=2)
        assert harness.thread_count < 300
    assert "recent spot checks were refused" in harness.propose_call().pending[0].why
    assert harness.loop.rollback() == fit_certified_guard(1).version
    assert harness.propose_until(asked=False)
    harness.loop.rollback(drifting_guard.version)
    assert status(harness.store).certificate is None


def test_install_on_restart_with_original_guard_keeps_replacement(certified, open_harness):
    certified.loop.install(fit_certified_guard(1), by="ana")
    open_harness(certified.store, guard=fit_certified_guard())
    assert status(certified.store).guard == fit_certified_guard(1).version
    assert [version.in_use for version in list_guard_versions(certified.store)] == [False, True]


def test_pin_prevents_refit_and_install_until_unpinned(open_harness):
    harness = open_harness()
    harness.process_threads(30)
    harness.loop.pin()
    harness.process_threads(30)
    assert len(list_guard_versions(harness.store)) == 1
    with pytest.raises(InputError, match="pinned"):
        harness.loop.install(fit_certified_guard())
    harness.loop.pin(False)
    harness.loop.learn()
    assert len(list_guard_versions(harness.store)) == 2
