"""Resumes the threads of decided reviews on a `Worker`, and reports the results."""

from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING

from sayso import gate
from sayso.cli.target import Target
from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import format_command, truncate_line
from sayso.gate.records import GRAPH_SOURCE
from sayso.guard import format_count

if TYPE_CHECKING:
    from sayso.gate import ReviewView, RunResult, Worker

_WORKER_HINT = (
    "Recorded, but nothing has run here: that takes --app. A thread is continued by its open chat, "
    "by the web app with --app, or by a worker:"
)
_FORK_HINT = "Recorded. No worker continues a fork, but this does:"


class ThreadResumer:
    """Without an agent in `target`, it prints how to resume. Without `console`, it is silent."""

    def __init__(self, target: Target, console: SafeConsole | None) -> None:
        self._store_name, self._console = target.store.name, console
        self._worker: Worker | None = None
        if target.agent is not None:
            from sayso.agent.models import describe_model_error

            # The first access to `gate.Worker` imports NumPy, which is slow.
            self._worker = gate.Worker(target.agent, format_error=describe_model_error)
        self._futures: deque[Future[RunResult]] = deque()
        self._control = gate.RunControl()
        self._needs_worker = False
        self._results: list[RunResult] = []

    def start_resuming_thread(self, review: ReviewView) -> None:
        """Start resuming the thread of `review`, and report the runs that have ended."""
        if review.source not in (None, GRAPH_SOURCE) and not review.forked:
            # The thread has no graph. Its own client waits for the decision.
            return
        if self._worker is not None:
            self._futures.append(self._worker.submit(review.thread, control=self._control))
        elif review.forked:
            flags = "--store", self._store_name
            self._print_hint(_FORK_HINT, "audit", "resume", review.thread, *flags)
        else:
            self._needs_worker = True
        while self._futures and self._futures[0].done():
            self._report_next_result()

    def wait_for_results(self) -> list[RunResult]:
        """Return the result of every run. Ctrl-C leaves the unfinished runs to a worker."""
        try:
            while self._futures:
                self._report_next_result()
        finally:
            self._control.is_interrupted = True
            if self._worker is not None:
                self._worker.join(cancel_queued=True)
        if self._needs_worker:
            self._print_hint(_WORKER_HINT, "worker", "--app", "FILE.py:agent")
        return self._results

    def _report_next_result(self) -> None:
        self._results.append(result := self._futures.popleft().result())
        if self._console:
            description = (_describe_result(result), "bad" if has_run_failed(result) else "")
            thread = (f"{result.thread}: ", "dim")
            self._console.print_wrapped(thread, description, prefix=("  ↳ ", "dim"))

    def _print_hint(self, hint: str, *arguments: str) -> None:
        if self._console:
            self._console.print_wrapped((hint, "dim"))
            self._console.print_line("  ", format_command("sayso", *arguments))


def has_run_failed(result: RunResult) -> bool:
    """A busy thread is not a failure, because the lease holder resumes it."""
    return result.error is not None and not result.is_busy


def convert_result_to_json(result: RunResult) -> dict[str, object]:
    if has_run_failed(result):
        return {"thread": result.thread, "error": result.error}
    return {"thread": result.thread, "reply": result.reply, "pending": result.pending}


def _describe_result(result: RunResult) -> str:
    if has_run_failed(result):
        error = str(result.error).rstrip(".")
        return f"The decision is recorded, but the thread stopped: {error}. A worker will retry."
    if result.pending:
        reviews = format_count(len(result.pending), "review")
        return f"waits on {reviews}: {', '.join(result.pending)}"
    if result.reply is None:
        return "continues in another process."
    return truncate_line(result.reply, 300)
