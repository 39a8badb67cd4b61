"""Runs chat turns in the background. A run continues whether or not a client is connected."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastapi import HTTPException

from sayso.agent import GuardedGraph
from sayso.agent.models import describe_model_error
from sayso.gate import NotFound, RunControl, RunInterrupted, RunResult, ThreadBusy, Turn, Worker
from sayso.gate.events import Event, Token
from sayso.web import _limits

log = logging.getLogger("sayso")

THREAD_BUSY_MESSAGE = "the agent is still working on this thread; wait for its reply"

_MAX_TRACKED_THREADS = 1000


@dataclass(frozen=True, slots=True)
class PartialReply:
    message_id: str | None = None
    chunks: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class RunProgress:
    """The state of a run that is not in the store yet.

    `unconfirmed_messages` were sent when the thread had `step_count_before_messages` steps. There
    are several if the user redirects a run before it ends.
    """

    owner: str | None = None
    is_running: bool = False
    is_stopped_by_owner: bool = False
    unconfirmed_messages: tuple[str, ...] = ()
    step_count_before_messages: int = 0
    reply: PartialReply = field(default_factory=PartialReply)
    error: str | None = None
    control: RunControl = field(default_factory=RunControl)
    ended: threading.Event = field(default_factory=threading.Event)


class ChatRunner:
    """Submits chat turns to a `Worker`, and tracks the progress of all of the worker's runs."""

    def __init__(self, agent: GuardedGraph) -> None:
        self._agent = agent
        self.worker = Worker(
            agent,
            reserved_threads=_limits.MAX_CONCURRENT_CHATS,
            on_event=self._update_partial_reply,
            on_resumed=self._record_resumed_result,
            # A provider's own message can quote an API key or a prompt, so only the log has it.
            format_error=partial(describe_model_error, include_message=False),
        )
        self.shutdown_event = threading.Event()
        self._progress: dict[str, RunProgress] = {}
        self._active_runs: set[RunProgress] = set()
        self._lock = threading.Lock()

    @contextmanager
    def run_worker_in_background(self) -> Iterator[None]:
        """Run the worker's polling loop during the block, then wait for the running tools."""
        self.shutdown_event.clear()
        poller = threading.Thread(
            target=self.worker.run, args=(self.shutdown_event,), name="sayso-web-worker"
        )
        poller.start()
        try:
            yield
        finally:
            self.begin_shutdown()
            poller.join()

    def begin_shutdown(self) -> None:
        """End every model call. The threads stay due, so the next server resumes them."""
        with self._lock:
            self.shutdown_event.set()
            for progress in self._active_runs:
                progress.control.is_interrupted = True
        self.worker.wake()

    def get_progress(self, thread: str) -> RunProgress:
        return self._progress.get(thread) or RunProgress()

    def send_message(
        self, thread: str, text: str, user: str, *, step_count: int, interrupt: bool
    ) -> None:
        """Start a turn in `thread`, which has `step_count` steps. `interrupt` stops the last."""
        progress = RunProgress(
            user, unconfirmed_messages=(text,), step_count_before_messages=step_count
        )
        with self._lock:
            previous = self.get_progress(thread)
            if previous.is_running and not interrupt:
                raise ThreadBusy(THREAD_BUSY_MESSAGE)
            if previous.is_running and previous.unconfirmed_messages:
                progress.unconfirmed_messages = (*previous.unconfirmed_messages, text)
                progress.step_count_before_messages = previous.step_count_before_messages
            self._admit_run(thread, progress)

        def send_after_previous_run(**options: Any) -> Turn:
            if interrupt:
                self._stop_run(thread, previous, user)
            if previous.is_running:
                previous.ended.wait()
            # A tool of the stopped turn may outlast the wait for the thread's lease.
            while not self.shutdown_event.is_set():
                with suppress(ThreadBusy):
                    return self._agent.send(thread, text, user=user, **options)
            return self._agent.send(thread, text, user=user, **options)

        self._submit_run(thread, user, progress, send_after_previous_run)

    def resume_thread(self, thread: str, user: str) -> None:
        progress = RunProgress(user)
        with self._lock:
            if self.get_progress(thread).is_running:
                raise ThreadBusy(THREAD_BUSY_MESSAGE)
            self._admit_run(thread, progress)
        self._submit_run(thread, user, progress, partial(self._agent.resume, thread))

    def stop_thread(self, thread: str, user: str) -> None:
        """Cancel the current turn of `thread`, in whichever process it runs."""
        self._stop_run(thread, self.get_progress(thread), user)
        self.worker.wake()

    def discard_progress(self, thread: str) -> None:
        with self._lock:
            self._progress.pop(thread, None)

    def _stop_run(self, thread: str, progress: RunProgress, user: str) -> None:
        # A new thread does not exist until its run has started.
        with suppress(NotFound):
            self._agent.cancel(thread, by=user)
        progress.is_stopped_by_owner = True
        progress.control.is_interrupted = True

    def _admit_run(self, thread: str, progress: RunProgress) -> None:
        """Make `progress` the thread's current run. The caller holds `_lock`."""
        if self.shutdown_event.is_set():
            raise HTTPException(503, "the server is shutting down; try again")
        if len(self._active_runs) >= (limit := _limits.MAX_CONCURRENT_CHATS):
            raise HTTPException(429, f"{limit} chats are running; try again")
        progress.is_running = True
        self._active_runs.add(progress)
        self._store_progress_with_eviction(thread, progress)

    def _submit_run(
        self, thread: str, user: str, progress: RunProgress, run: Callable[..., Turn]
    ) -> None:
        def run_and_cancel_if_stopped(**options: Any) -> Turn:
            try:
                return run(**options)
            except RunInterrupted:
                if not progress.is_stopped_by_owner:
                    raise
                # Recording the run's message cleared any cancellation that came before it.
                return self._agent.cancel(thread, by=user)

        future = self.worker.submit(thread, run_and_cancel_if_stopped, control=progress.control)
        future.add_done_callback(partial(self._record_submitted_result, progress))

    def _record_submitted_result(self, progress: RunProgress, future: Future[RunResult]) -> None:
        try:
            result = future.result()
            if result.error is None:
                progress.unconfirmed_messages = ()
            else:
                _record_failure(progress, result)
        finally:
            with self._lock:
                self._active_runs.discard(progress)
            progress.reply, progress.is_running = PartialReply(), False
            progress.ended.set()

    def _record_resumed_result(self, result: RunResult) -> None:
        progress = self._get_or_store_progress(result.thread)
        if progress.is_running or result.is_busy:
            return
        progress.reply, progress.error = PartialReply(), None
        if result.error is not None:
            _record_failure(progress, result)

    def _update_partial_reply(self, thread: str, event: Event) -> None:
        progress = self._get_or_store_progress(thread)
        progress.error = None
        if not isinstance(event, Token):
            progress.reply = PartialReply()
        elif event.message == progress.reply.message_id:
            progress.reply.chunks.append(event.text)
        else:
            progress.reply = PartialReply(event.message, [event.text])

    def _get_or_store_progress(self, thread: str) -> RunProgress:
        with self._lock:
            return self._progress.get(thread) or self._store_progress_with_eviction(
                thread, RunProgress()
            )

    def _store_progress_with_eviction(self, thread: str, progress: RunProgress) -> RunProgress:
        """Store `progress`, and evict the oldest finished run if there are too many."""
        self._progress.pop(thread, None)
        self._progress[thread] = progress
        if len(self._progress) > _MAX_TRACKED_THREADS:
            del self._progress[next(t for t, p in self._progress.items() if not p.is_running)]
        return progress


def _record_failure(progress: RunProgress, result: RunResult) -> None:
    log.error("Thread %r failed\n%s", result.thread, result.traceback or result.error)
    progress.error = result.error
