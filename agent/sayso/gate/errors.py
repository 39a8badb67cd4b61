"""The exceptions of the gate."""

from sayso.gate.calls import CallStatus
from sayso.guard.errors import SaysoError


class NotFound(SaysoError, LookupError):
    """The requested store, thread, call, review or step does not exist."""


class AlreadyDecided(SaysoError):
    """The review is no longer pending, or `Decision.digest` does not match its arguments."""


class NotPermitted(SaysoError):
    """The user lacks authority for the operation, or a rule forbids it."""


class ThreadPaused(SaysoError):
    """The thread has a pending review, so it accepts no new message."""


class ThreadBusy(SaysoError):
    """Another run holds the thread's lease."""


class RunCancelled(SaysoError):
    """The asyncio task that awaited this run was cancelled."""


class StoreError(SaysoError):
    """The database cannot be opened, read or written."""


class StoreDamaged(StoreError):
    """Stored data was altered, is missing or cannot be parsed. A retry does not help.

    The message is shown to web users, so it must not contain the store's location.
    """


class ThreadDamaged(StoreDamaged):
    """A thread's records are missing, altered or inconsistent.

    Attributes:
        step: The id of the first damaged step.
        cause: A description of the damage.
    """

    def __init__(self, thread: str, step: int, cause: str) -> None:
        super().__init__(
            f'thread "{thread}" is damaged at step {step}: {cause}; run `sayso audit verify`'
        )
        self.step, self.cause = step, cause


class ToolError(SaysoError):
    """Raise this in a tool to report an error that occurred before any side effect."""


class OutcomeUnknown(SaysoError):
    """Raise this in a tool that was interrupted, so that a reviewer settles whether it ran."""


class TurnCancelled(SaysoError):
    """A person cancelled the thread's turn, so the model is not called again."""


class CallNotCleared(SaysoError):
    """The call may not run: it was refused, waits for a review, or is already claimed.

    Attributes:
        call: The call's status.
    """

    def __init__(self, call: CallStatus) -> None:
        if call.review_id is not None:
            cause = f"it waits for review {call.review_id}"
        elif call.result is not None and call.state == "refused":
            cause = str(call.result.content)
        else:
            cause = f"it was already claimed, and its state is {call.state}"
        super().__init__(f"call {call.id} of {call.tool} cannot run: {cause}")
        self.call = call


class CallFailed(SaysoError):
    """The call's tool raised. It may have taken effect if `call.state` is `failed`.

    Attributes:
        call: The call's status.
    """

    def __init__(self, call: CallStatus) -> None:
        super().__init__(f"call {call.id} of {call.tool}: {call.result and call.result.content}")
        self.call = call
