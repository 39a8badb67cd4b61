"""The store under concurrent processes, SIGKILL, database restarts, locks and a full disk."""

import itertools
import resource
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress

import pytest

from sayso.agent import NotFound, Store, StoreError
from sayso.gate._execution import results
from sayso.gate._storage import engines
from tests.support import stress
from tests.support.payments import PaymentHarness
from tests.support.stress import process_context


def test_decide_concurrently_pays_at_most_once(store_location, tmp_path):
    outcome_counts, faults = stress.run_race_trials(store_location, tmp_path, 18)
    assert faults == []
    assert outcome_counts.total() == 18


def test_resume_after_sigkill_loses_and_repeats_nothing(store_location, tmp_path):
    _, faults = stress.run_kill_trials(store_location, tmp_path, 5)
    assert faults == []
    assert len(stress.count_payments(tmp_path)) >= 10


def create_store_and_run_thread(store_location, log_directory, thread, barrier):
    barrier.wait()
    agent = stress.build_agent(store_location, log_directory)
    stress.run_thread(agent, log_directory, thread, "approve")


def test_store_created_by_concurrent_processes_serves_all(store_location, tmp_path):
    barrier = process_context.Barrier(3)
    processes = [
        process_context.Process(
            target=create_store_and_run_thread, args=(store_location, tmp_path, thread, barrier)
        )
        for thread in "abc"
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert len(stress.count_payments(tmp_path)) == 6


def test_store_failed_migration_rolls_back_earlier_migrations(store_location, monkeypatch):
    def raise_error(*args):
        raise OSError("no space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("alembic.op.add_column", raise_error)
        with pytest.raises(OSError, match="no space left"):
            Store(store_location)
    with pytest.raises(NotFound, match="contains no sayso store"):
        Store(store_location, create=False)


def run_threads_ignoring_store_errors(store_location, log_directory, worker_name, stop_event):
    agent, indexes = stress.build_agent(store_location, log_directory), itertools.count()
    agent.store.leases.ttl_seconds = 2
    while not stop_event.is_set():
        try:
            stress.run_thread(agent, log_directory, f"{worker_name}-{next(indexes)}", "approve")
            stress.append_log_line(log_directory / worker_name, "finished")
        except StoreError:
            time.sleep(0.1)


def test_postgres_restart_under_load_loses_nothing(private_postgres, tmp_path):
    store_location, stop_event = private_postgres.create_database(), process_context.Event()
    processes = {
        name: process_context.Process(
            target=run_threads_ignoring_store_errors,
            args=(store_location, tmp_path, name, stop_event),
            daemon=True,
        )
        for name in "ab"
    }

    def count_finished_threads(worker_name):
        return len(stress.read_log_lines(tmp_path / worker_name))

    def wait_for_two_more_threads():
        expected_counts = {name: count_finished_threads(name) + 2 for name in processes}
        while any(count_finished_threads(name) < expected_counts[name] for name in processes):
            assert all(process.is_alive() for process in processes.values())
            time.sleep(0.02)

    for process in processes.values():
        process.start()
    wait_for_two_more_threads()
    private_postgres.stop()
    private_postgres.start()
    wait_for_two_more_threads()
    stop_event.set()
    for process in processes.values():
        process.join()
    with stress.build_agent(store_location, tmp_path) as agent:
        assert stress.recover_threads(agent, tmp_path, Counter()) == []


def test_approve_with_locked_file_raises_store_error_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "BUSY_TIMEOUT_SECONDS", 0.05)
    with closing(PaymentHarness(str(tmp_path / "sayso.db"))) as harness:
        agent = harness.build_agent()
        (review,) = agent.send("t", "Pay").pending
        with closing(sqlite3.connect(harness.store_location)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            with pytest.raises(StoreError, match=r"sayso\.db: database is locked"):
                agent.approve(review.id, by="ana")
            assert agent.pending() == [review]
            assert harness.payments == []
        assert agent.approve(review.id, by="ana").reply == "Done."


def run_threads_until_disk_is_full(store_location, log_directory, free_bytes):
    pytest.MonkeyPatch().setattr(results, "RESULT_WRITE_TIMEOUT_SECONDS", 0)
    agent = stress.build_agent(store_location, log_directory)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    max_file_bytes = (log_directory / "sayso.db-wal").stat().st_size + free_bytes
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    with suppress(StoreError):
        for index in range(100):
            stress.run_thread(agent, log_directory, f"t-{index}", "approve")
        raise AssertionError("no write reached RLIMIT_FSIZE")


@pytest.mark.parametrize("free_bytes", range(100_000, 900_000, 130_000))
def test_write_to_full_disk_raises_store_error_and_loses_nothing(tmp_path, free_bytes):
    store_location = str(tmp_path / "sayso.db")
    process = process_context.Process(
        target=run_threads_until_disk_is_full, args=(store_location, tmp_path, free_bytes)
    )
    process.start()
    process.join()
    assert process.exitcode == 0
    with stress.build_agent(store_location, tmp_path) as agent:
        assert stress.recover_threads(agent, tmp_path, Counter()) == []
