"""The call whose tool is running in the current context, and how that tool can pause."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from sayso.gate._validation.arguments import ToolInput
from sayso.gate.records import EffectRecord, Suspension
from sayso.guard.errors import InputError


@dataclass(frozen=True, slots=True)
class PastSuspension:
    """One pause of a call.

    Attributes:
        suspension: None if the tool was aborted, or paused under store version 1.
        answer: The person's answer, if the pause was a question.
    """

    suspension: Suspension | None
    answer: Any = None


@dataclass(frozen=True, slots=True)
class RunningCall:
    """A claimed call. `attempt` counts from 1, and `input` holds the validated arguments."""

    id: str
    thread: str
    tool: str
    attempt: int
    input: ToolInput
    suspensions: Sequence[PastSuspension] = ()


class ToolSuspended(Exception):
    """Raised in place of a result. The tool restarts once `suspension` is resolved."""

    def __init__(self, suspension: Suspension) -> None:
        super().__init__("the tool is waiting for a person")
        self.suspension = suspension


class ToolAborted(Exception):
    """Raised in place of a result when a framework unwinds the tool. `__cause__` is re-raised."""


RunTool = Callable[[RunningCall], EffectRecord]

RUNNING_CALL = ContextVar[RunningCall | None]("sayso_running_call", default=None)


def get_running_call() -> RunningCall:
    """Return the call whose tool is running. The caller must be inside that tool."""
    call = RUNNING_CALL.get()
    assert call is not None
    return call


def is_inside_tool() -> bool:
    """Return whether the calling code runs inside a tool that a gate is running."""
    return RUNNING_CALL.get() is not None


def idempotency_key() -> str:
    """Return a key for the running call, to pass to a provider that deduplicates requests.

    Returns:
        A key that is the same for every attempt of this call, and unique to it.

    Raises:
        InputError: The calling code is not inside a tool that a gate is running.
    """
    if (call := RUNNING_CALL.get()) is None:
        raise InputError("idempotency_key() works only inside a tool that sayso is running")
    return call.id
