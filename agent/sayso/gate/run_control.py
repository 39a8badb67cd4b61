"""Lets the code that starts a run interrupt its model calls, and see whether one has stalled."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_active_control = ContextVar["RunControl | None"]("sayso_run_control", default=None)


class RunInterrupted(BaseException):
    """A `RunControl` ended the run. The thread stays at its last checkpoint, due to be resumed.

    Like `asyncio.CancelledError`, it is not an `Exception`, so no retry or fallback catches it.
    """


@dataclass(slots=True, eq=False)
class RunControl:
    """The state that runs share with the code that started them.

    Attributes:
        is_interrupted: Once true, a model call raises `RunInterrupted`. A running tool finishes.
            A signal handler may set it.
        model_active_at: The monotonic time at which the current model call started or last gave
            output, or None if there is no such call.
    """

    is_interrupted: bool = False
    model_active_at: float | None = None

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Control the run that starts in the block."""
        with _active_control.set(self):
            yield

    def get_model_idle_seconds(self) -> float:
        """Return the time since `model_active_at`, or 0 outside a model call."""
        active_at = self.model_active_at
        return 0.0 if active_at is None else time.monotonic() - active_at


def get_run_control() -> RunControl:
    """Return the active control, or a new one that nothing else refers to."""
    return _active_control.get() or RunControl()
