"""Runs learning rounds in a background thread."""

# A fit imports these modules, and their first import fails once the interpreter is exiting.
import concurrent.futures.process  # noqa: F401
import concurrent.futures.thread  # noqa: F401
import logging
import threading
import time
from collections.abc import Callable

from sayso.gate.errors import ThreadBusy

log = logging.getLogger("sayso")

_DELAY_PER_SECOND_WORKED = 4
_BUSY_RETRY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 5.0
_POLL_SECONDS = 0.05


class BackgroundScheduler:
    """Runs `job` in a thread after each request, with a delay between runs.

    Each run first waits up to `_MAX_DELAY_SECONDS` for `server_idle`. The thread is not a daemon,
    so a process that decides one review and exits still learns from it.
    """

    def __init__(self, job: Callable[[], object], server_idle: threading.Event) -> None:
        self._job, self._server_idle = job, server_idle
        self._lock, self._skip_delays = threading.Lock(), threading.Event()
        self._is_requested = self._is_closed = False
        self._thread: threading.Thread | None = None

    def request_run(self) -> None:
        with self._lock:
            self._is_requested = True
            if self._is_closed or (self._thread and self._thread.is_alive()):
                return
            self._skip_delays.clear()
            self._thread = threading.Thread(
                target=self._process_requests, name="sayso-learning", daemon=False
            )
            self._thread.start()

    def join(self) -> None:
        """Finish the requested run without further delays, and wait for the thread to exit."""
        with self._lock:
            self._skip_delays.set()
            thread = self._thread
        if thread:
            thread.join()

    def close(self) -> None:
        """Like `join`, and start no thread for later requests."""
        self._is_closed = True
        self.join()

    def _process_requests(self) -> None:
        while self._consume_run_request():
            self._server_idle.wait(_MAX_DELAY_SECONDS)
            start_time = time.monotonic()
            try:
                self._job()
            except ThreadBusy:
                # The process that holds the lease may have missed the newest labels.
                if self._sleep_unless_stopped(_BUSY_RETRY_SECONDS):
                    self._is_requested = True
            except Exception:
                log.exception("Learning failed, and will be retried")
                self._sleep_unless_stopped(_MAX_DELAY_SECONDS)
            else:
                delay = _DELAY_PER_SECOND_WORKED * (time.monotonic() - start_time)
                self._sleep_unless_stopped(min(delay, _MAX_DELAY_SECONDS))

    def _sleep_unless_stopped(self, seconds: float) -> bool:
        """Return False early if `join` is called or the main thread exits."""
        deadline = time.monotonic() + seconds
        while threading.main_thread().is_alive() and not self._skip_delays.wait(_POLL_SECONDS):
            if time.monotonic() >= deadline:
                return True
        return False

    def _consume_run_request(self) -> bool:
        with self._lock:
            is_requested, self._is_requested = self._is_requested, False
            if not is_requested:
                self._thread = None
            return is_requested
