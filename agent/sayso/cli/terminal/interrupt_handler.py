"""Handles Ctrl-C during a run: it cancels the turn, but lets a running tool finish."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sayso.gate import RunControl, RunInterrupted
from sayso.guard import SaysoError

_STOP_NOTICE = "Stopping. A running tool finishes first. Ctrl-C again leaves at once."
_SHOW_CURSOR = b"\x1b[?25h"


@contextmanager
def handle_interrupts(cancel_turn: Callable[[], object]) -> Iterator[RunControl]:
    """At Ctrl-C, end the run in the block and call `cancel_turn`. Yield the run's control."""
    control = RunControl()

    def cancel_during_run() -> None:
        print(_STOP_NOTICE, file=sys.stderr)
        # The thread may not exist yet. Any lasting error recurs in the call after the run.
        with suppress(SaysoError):
            cancel_turn()

    # The signal may arrive inside a transaction or a print, so its handler does neither.
    canceller = threading.Thread(target=cancel_during_run)

    def handle_sigint(*_: object) -> None:
        if control.is_interrupted:
            # The store is crash-safe, and a normal exit would wait for a hung tool.
            os.write(2, _SHOW_CURSOR + b"\n" if os.isatty(2) else b"\n")
            os._exit(130)
        control.is_interrupted = True
        canceller.start()

    previous_handler = signal.signal(signal.SIGINT, handle_sigint)
    try:
        with control.activate(), suppress(RunInterrupted):
            yield control
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if control.is_interrupted:
            canceller.join()
            # Recording the run's message clears a cancellation that came before it.
            cancel_turn()
