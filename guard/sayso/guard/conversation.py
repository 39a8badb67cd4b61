"""The guard's input types: calls, messages, cases and labelled examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

Role = Literal["system", "user", "assistant", "tool"]
ValueFormat = Literal["shell", "sql", "path", "url", "addresses", "text"]


@dataclass(frozen=True, slots=True)
class Call:
    """One proposed tool call. Models reuse ids, so `id` only pairs it with its result."""

    id: str
    tool: str
    args: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Message:
    """A plain-text message. An assistant message may have `calls`, and a tool result `call_id`."""

    role: Role
    text: str
    calls: tuple[Call, ...] = ()
    call_id: str | None = None


@dataclass(frozen=True, slots=True)
class ToolTraits:
    """What the policy and the schema state about a tool.

    Attributes:
        formats: The declared format of each dotted argument path. `text` turns parsing off.
        is_idempotent: Whether a repeated call has no further effect.
    """

    formats: Mapping[str, ValueFormat] = field(default_factory=dict)
    is_idempotent: bool = False


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Case:
    """A call and its context, which is the whole input of a scorer.

    Attributes:
        call: The call to score.
        before: The earlier messages. The last is the assistant message that proposed `call`,
            without `call` and the calls after it.
        signals: The value of each custom signal, read once and recorded with the verdict.
        traits: What is declared about the called tool.
        user: The person whose thread this is, or "" if the thread has no user.
    """

    call: Call
    before: tuple[Message, ...]
    signals: Mapping[str, float] = field(default_factory=dict)
    traits: ToolTraits = ToolTraits()
    user: str = ""

    @classmethod
    def from_messages(
        cls, messages: Sequence[Message], message_index: int, call_index: int
    ) -> Self:
        """Build the case of one call in a conversation.

        Args:
            messages: The conversation.
            message_index: The index of the assistant message that proposed the call.
            call_index: The index of the call in that message's `calls`.

        Returns:
            The case, with no signals.
        """
        proposal = messages[message_index]
        truncated_proposal = replace(proposal, calls=proposal.calls[:call_index])
        return cls(proposal.calls[call_index], (*messages[:message_index], truncated_proposal))


@dataclass(frozen=True, slots=True)
class Example:
    """A labelled case.

    Attributes:
        case: The scorer's input. No other field is used as a feature.
        allowed: Whether a person allowed the call.
        run: The id of the run or thread that contains the call.
        group: Examples of one group stay on the same side of every data split.
        model: The name of the model that proposed the call.
        weight: The inverse of the probability that the label was collected.
        is_self_reviewed: Whether `case.user` gave the label, and is not a reviewer.
    """

    case: Case
    allowed: bool
    run: str
    group: str
    model: str = ""
    weight: float = 1.0
    is_self_reviewed: bool = False

    @property
    def self_reviewer(self) -> str:
        """`case.user` if the label is self-reviewed, and otherwise empty."""
        return self.case.user if self.is_self_reviewed else ""
