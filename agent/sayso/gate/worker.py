"""Runs threads in the background, expires reviews and refits. Any number may share a store."""

import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from sayso.gate._masking.outputs import format_masked_error, mask_output
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import list_runnable_threads
from sayso.gate.config import AgentConfig
from sayso.gate.errors import StoreError, ThreadBusy
from sayso.gate.events import Event, Turn
from sayso.gate.learning.learner import Learner
from sayso.gate.queue import Queue
from sayso.gate.run_control import RunControl, RunInterrupted
from sayso.guard.errors import SaysoError

_log = logging.getLogger("sayso")

_POLL_THREAD_LIMIT = 1000
# A run whose model has given no output for this time frees its slot, up to `_MAX_STALLED_RUNS`.
_STALL_SECONDS = 2.0
_MAX_STALLED_RUNS = 128


class ThreadRunner(Protocol):
    """An agent that can resume its threads, such as `Agent` or a wrapped graph."""

    store: Store
    learner: Learner

    @property
    def config(self) -> AgentConfig:
        """The agent's current configuration."""

    def resume(
        self, thread: str, *, wait: float | None, on_event: Callable[[Event], None] | None
    ) -> Turn:
        """Resume `thread` with events to `on_event`, waiting `wait` seconds for its lease."""


@dataclass(frozen=True, slots=True)
class RunResult:
    """The outcome of one background run, with secrets masked.

    Attributes:
        reply: The model's reply, if the turn ended.
        pending: The ids of the reviews that the thread waits on.
        error: The error message, if the run raised.
        traceback: The traceback of that error.
        is_busy: Whether the error is that another process holds the thread's lease.
        is_interrupted: Whether a `RunControl` ended the run, as it does when the worker stops.
    """

    thread: str
    reply: str | None = None
    pending: tuple[str, ...] = ()
    error: str | None = None
    traceback: str | None = None
    is_busy: bool = False
    is_interrupted: bool = False


class Worker:
    """Runs an agent's threads in a thread pool, each under its lease.

    Args:
        target: The agent. With only a store, the worker expires reviews and refits.
        concurrency: The number of decided threads to resume at once. A run that waits for a
            stalled model does not count.
        reserved_threads: Additional pool threads, which only `submit` uses.
        on_event: Called with the thread's name and each event of its run.
        on_resumed: Called with the result of each run that the worker itself started.
        format_error: Gives the message of an exception that is not a `SaysoError`.
    """

    def __init__(
        self,
        target: ThreadRunner | Store,
        *,
        concurrency: int = 4,
        reserved_threads: int = 0,
        on_event: Callable[[str, Event], None] | None = None,
        on_resumed: Callable[[RunResult], None] = lambda result: None,
        format_error: Callable[[Exception], str] = repr,
    ) -> None:
        if isinstance(target, Store):
            self._agent, self._store = None, target
            self._learner = Learner(target, target.get_latest_config())
        else:
            self._agent, self._store, self._learner = target, target.store, target.learner
        self._queue = Queue(self._store)
        self._concurrency, self._on_event = concurrency, on_event
        self._on_resumed, self._format_error = on_resumed, format_error
        self._create_pool = partial(_create_pool, concurrency + reserved_threads)
        self._pool = self._create_pool()
        self._wake_event = threading.Event()

    def run(self, stop: threading.Event, *, poll_seconds: float = 0.5) -> None:
        """Poll for work until `stop` is set. Then end the runs' model calls, and wait for tools.

        Args:
            stop: The event that ends the loop.
            poll_seconds: The interval between polls.
        """
        runs: dict[str, tuple[Future[bool], RunControl]] = {}
        pool = _create_pool(self._concurrency + _MAX_STALLED_RUNS)
        try:
            while not stop.is_set():
                self._wake_event.clear()
                runs = {thread: run for thread, run in runs.items() if not run[0].done()}
                free_slots = self._count_free_slots([control for _, control in runs.values()])
                # While HTTP requests are queued in this process, start one thread for each poll.
                if not self._learner.server_idle.wait(poll_seconds):
                    free_slots = min(free_slots, 1)
                try:
                    self._queue.expire()
                    self._learner.schedule_learning()
                    for thread in self._list_unleased_runnable_threads(runs, _POLL_THREAD_LIMIT)[
                        :free_slots
                    ]:
                        control = RunControl()
                        future = pool.submit(self._resume_and_log, thread, control)
                        future.add_done_callback(self._wake_on_success)
                        runs[thread] = future, control
                except StoreError as error:
                    _log.warning("The store is unavailable; the worker will retry: %s", error)
                self._wake_event.wait(poll_seconds)
        finally:
            for _, control in runs.values():
                control.is_interrupted = True
            pool.shutdown()
            self.join()
        self._learner.wait_for_learning()

    def run_once(self) -> int:
        """Expire reviews, resume every runnable thread and refit. Return the number resumed."""
        self._queue.expire()
        threads, control = self._list_unleased_runnable_threads((), None), RunControl()
        resume = partial(self._resume_and_log, control=control)
        try:
            resumed_count = sum(self._pool.map(resume, threads))
        finally:
            control.is_interrupted = True
            self.join()
        self._learner.learn()
        return resumed_count

    def submit(
        self,
        thread: str,
        run: Callable[..., Turn] | None = None,
        *,
        control: RunControl | None = None,
    ) -> Future[RunResult]:
        """Run one thread in the pool. This needs an agent, but no polling loop.

        Args:
            thread: The thread's name.
            run: The function to call with the keyword `on_event`. By default the thread is
                resumed, without waiting for its lease.
            control: Lets the caller interrupt the run.

        Returns:
            A future of the result. An exception in the run becomes `RunResult.error`.
        """
        return self._pool.submit(self._run_thread_to_masked_result, thread, run, control)

    def wake(self) -> None:
        """Poll now, without waiting for the interval."""
        self._wake_event.set()

    def join(self, *, cancel_queued: bool = False) -> None:
        """Wait for all submitted runs and end the pool's threads. The worker stays usable.

        Args:
            cancel_queued: Whether to cancel the runs that have not started.
        """
        pool, self._pool = self._pool, self._create_pool()
        pool.shutdown(cancel_futures=cancel_queued)

    def _count_free_slots(self, controls: Collection[RunControl]) -> int:
        stalled_count = sum(c.get_model_idle_seconds() >= _STALL_SECONDS for c in controls)
        return max(0, self._concurrency + min(stalled_count, _MAX_STALLED_RUNS) - len(controls))

    def _list_unleased_runnable_threads(
        self, running: Collection[str], limit: int | None
    ) -> list[str]:
        if self._agent is None:
            return []
        with self._store.read() as db:
            threads = list_runnable_threads(db, self._agent.config.agent, limit)
            leases = self._store.leases.list_live_names(db) if threads else set()
        return [t for t in threads if t not in running and get_thread_lease_name(t) not in leases]

    def _run_thread_to_masked_result(
        self, thread: str, run: Callable[..., Turn] | None, control: RunControl | None
    ) -> RunResult:
        assert self._agent is not None, "a worker with only a store cannot run a thread"
        run = run or partial(self._agent.resume, thread, wait=0)
        try:
            with (control or RunControl()).activate():
                turn = run(on_event=partial(self._on_event, thread) if self._on_event else None)
            reply = turn.reply and mask_output(self._store, thread, turn.reply)
        except RunInterrupted:
            return RunResult(thread, is_interrupted=True)
        except ThreadBusy as error:
            return RunResult(thread, error=str(error), is_busy=True)
        except Exception as error:
            message = str(error) if isinstance(error, SaysoError) else self._format_error(error)
            return RunResult(
                thread,
                error=format_masked_error(self._store, thread, error, message),
                traceback=format_masked_error(self._store, thread, error),
            )
        return RunResult(thread, reply, tuple(review.id for review in turn.pending))

    def _resume_and_log(self, thread: str, control: RunControl) -> bool:
        """Resume `thread`, and return whether its run succeeded."""
        result = self._run_thread_to_masked_result(thread, None, control)
        self._on_resumed(result)
        if result.is_interrupted:
            _log.info("Interrupted thread %r; the next worker resumes it", thread)
        elif result.error is None:
            _log.info("Resumed thread %r: %s", thread, "paused" if result.pending else "finished")
        elif not result.is_busy:
            _log.warning("Thread %r failed, and will be retried: %s", thread, result.error)
        return result.error is None

    def _wake_on_success(self, future: Future[bool]) -> None:
        if not future.cancelled() and future.result():
            self.wake()


def _create_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="sayso-worker")
