"""The interface of a judge, and its input and output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from sayso.guard.conversation import Case
from sayso.guard.errors import SaysoError
from sayso.guard.verdict import Precedent, Source

DEFAULT_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class JudgeRequest:
    """What a judge knows about one call. Secrets are masked, and only `guidance` is trusted text.

    Attributes:
        case: The call and the messages before it, including the system prompt.
        tool_description: The description of the called tool.
        sources: Where the call's values came from.
        precedents: Similar past calls with their labels.
        guidance: The policy's `guidance`.
        timeout_seconds: How long the caller waits for the reply.
        is_cancelled: Returns True after a cancellation or a timeout. Check it before a retry.
    """

    case: Case
    tool_description: str = ""
    sources: tuple[Source, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    guidance: str = ""
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    is_cancelled: Callable[[], bool] = lambda: False


@dataclass(frozen=True, slots=True)
class JudgeReply:
    """A judge's answer.

    Attributes:
        probability: The probability that a person allows the call, from 0 to 1.
        reason: One sentence for the reviewer.
        input_tokens: The size of the prompts that were sent, or 0 if it is unknown.
        output_tokens: The size of the model's replies, or 0 if it is unknown.
    """

    probability: float
    reason: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


class JudgeError(SaysoError):
    """A judge has no answer for a call.

    Args:
        message: The cause, which reviewers see.
        input_tokens: The size of the prompts that were sent before the failure.
        output_tokens: The size of the replies that were received before the failure.
    """

    def __init__(self, message: str, input_tokens: int = 0, output_tokens: int = 0) -> None:
        super().__init__(message)
        self.input_tokens, self.output_tokens = input_tokens, output_tokens


@runtime_checkable
class Judge(Protocol):
    """Estimates whether a person would allow a call. It is called from several threads at once."""

    @property
    def version(self) -> str:
        """Any text that changes when the model or the prompt changes, which starts a new trial."""

    def judge_call(self, request: JudgeRequest) -> JudgeReply:
        """Judge one call. If this raises, a person is asked.

        Args:
            request: The call and its context.

        Returns:
            The probability and the reason.
        """
