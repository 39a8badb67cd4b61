"""The events that a run streams, and its final result."""

from dataclasses import dataclass
from typing import Any

from sayso.gate.review import Review
from sayso.guard.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Token:
    """A chunk of the model's reply.

    Attributes:
        text: The chunk's text.
        message: The id of the reply. A retried reply has a new id.
    """

    text: str
    message: str | None


@dataclass(frozen=True, slots=True)
class Judged:
    """The guard has routed a call.

    Attributes:
        call: The call's id.
        tool: The tool's name.
        args: The call's arguments.
        verdict: The verdict without its precedents, which quote other threads.
    """

    call: str
    tool: str
    args: dict[str, Any]
    verdict: Verdict

    def __post_init__(self) -> None:
        if self.verdict.evidence.precedents:
            evidence = self.verdict.evidence.copy_without_precedents()
            verdict = self.verdict.model_copy(update={"evidence": evidence})
            object.__setattr__(self, "verdict", verdict)


@dataclass(frozen=True, slots=True)
class Answered:
    """A call has reached a final state.

    Attributes:
        call: The call's id.
        tool: The tool's name.
        state: `done`, `failed` or `refused`.
        text: The result that the model receives.
    """

    call: str
    tool: str
    state: str
    text: str


@dataclass(frozen=True, slots=True)
class Turn:
    """The result of running a thread until it replies or pauses.

    Attributes:
        thread: The thread's name.
        reply: The final reply, or None if the thread is paused.
        pending: The reviews that the thread waits for.
        stopped: Whether a limit or a cancellation ended the turn. `reply` then states the cause.
    """

    thread: str
    reply: str | None
    pending: list[Review]
    stopped: bool = False


Event = Token | Judged | Answered
