"""The record types of a thread's event log.

Field names are part of the stored and hashed format, so they cannot change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from sayso.guard._wide_scope import WideScope
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Call, Message, Role
from sayso.guard.verdict import RoutingInputs, Verdict

Action = Literal["approve", "edit", "reject", "respond", "done", "rerun", "expire"]
Remember = Literal["thread", "always", "everyone"]
EffectState = Literal["started", "paused", "unknown", "done", "failed", "refused"]

# Starts the `why` of a verdict on invalid arguments. Stored records depend on it.
INVALID_CALL_PREFIX = "Invalid call: "

# The `source` of `Agent`, `GuardMiddleware` and `GuardNodes`.
GRAPH_SOURCE = "langgraph"

# Inclusive ranges of step ids. The message records inside them, in order, are a conversation.
ContextRanges = tuple[tuple[int, int], ...]


class ProposedCall(FrozenModel):
    """A tool call as the model proposed it, before validation.

    Attributes:
        id: The model's id for the call.
        tool: The tool's name.
        args: The arguments.
    """

    id: str
    tool: str
    args: dict[str, Any]


class MessageRecord(FrozenModel):
    """A message of the conversation.

    Attributes:
        role: The sender's role.
        text: The text content.
        id: The framework's id for the message.
        calls: The tool calls that an assistant message proposes.
        call_id: The `ProposedCall.id` that a tool message answers.
        blocks: The content blocks, if the content is not plain text.
        error: Whether a tool message reports an error.
        notes: Metadata that sayso attached to the message.
    """

    kind: Literal["message"] = "message"
    role: Role
    text: str
    id: str | None = None
    calls: tuple[ProposedCall, ...] = ()
    call_id: str | None = None
    blocks: list[Any] | None = None
    error: bool = False
    notes: dict[str, Any] = Field(default_factory=dict)

    def to_guard_message(self) -> Message:
        """Return this message as a `sayso.guard` `Message`."""
        calls = tuple(Call(call.id, call.tool, call.args) for call in self.calls)
        return Message(self.role, self.text, calls, self.call_id)


@dataclass(frozen=True, slots=True)
class Conversation[T]:
    """A framework's messages, with a converter that the gate calls only for unrecorded ones.

    Attributes:
        messages: The messages, oldest first.
        to_record: Converts one message to a `MessageRecord`.
    """

    messages: Sequence[T]
    to_record: Callable[[T], MessageRecord]

    @staticmethod
    def from_records(records: Sequence[MessageRecord]) -> Conversation[MessageRecord]:
        """Wrap `records`, oldest first, which need no conversion."""
        return Conversation(records, lambda record: record)


class VerdictRecord(FrozenModel):
    """The guard's verdict on one call.

    Attributes:
        call: The call's id.
        tool: The tool's name.
        args: The validated and coerced arguments.
        defaults: The default values that the tool adds to `args`.
        context: The step ranges of the conversation. Its last message proposed the call.
        position: The index of the call in that message.
        setup: The `AgentConfig.version` that produced the verdict.
        verdict: The route, `p_allow` and evidence.
        grounds: The other inputs of routing, such as the spot-check draw. Only auditors see them.
        turned_back: Whether the call was refused before scoring, because it was invalid or
            repeated a rejected call.
        source: The integration that submitted the call, such as `langgraph` or `http`.
    """

    kind: Literal["verdict"] = "verdict"
    call: str
    tool: str
    args: dict[str, Any]
    defaults: dict[str, Any] = Field(default_factory=dict)
    context: ContextRanges
    position: int
    setup: str
    verdict: Verdict
    grounds: RoutingInputs = Field(default_factory=RoutingInputs)
    turned_back: bool = False
    source: str | None = None


class ReviewRecord(FrozenModel):
    """The creation of a review, or a change in its requirements.

    Attributes:
        call: The call's id.
        review: The review's id.
        event: `opened`; `passed_up` if a person or an expiry escalated it; `tightened` if a newer
            policy made it stricter; `reopened` if that, or an invalid edit, paused a cleared call.
        route: The review's route after the event.
        why: The reason for the event.
        by: The user who escalated the review.
        reviewers: The list that authorized `by`, if it differs from that of the verdict's policy.
        approvers: The number of approvals required, for `tightened` and `reopened`.
        approved_by: An earlier approver who still counts, for `tightened` and `reopened`.
    """

    kind: Literal["review"] = "review"
    call: str
    review: str
    event: Literal["opened", "passed_up", "tightened", "reopened"]
    route: Literal["ask", "escalate"]
    why: str
    by: str | None = None
    reviewers: tuple[str, ...] | None = None
    approvers: int | None = None
    approved_by: str | None = None


class DecisionRecord(FrozenModel):
    """A person's decision on a review, or its expiry.

    Attributes:
        call: The call's id.
        review: The review's id.
        action: What was decided.
        by: The user who decided, or None for an expiry.
        digest: The digest of the arguments under review.
        reason: The user's explanation.
        args: The new arguments of an edit.
        final: False if another approval is still required.
        answer: The response to a tool's question.
        reviewers: The list that authorized `by`, if it differs from that of the verdict's policy.
        facts: The `RuleContext.facts` of an edit's new arguments.
    """

    kind: Literal["decision"] = "decision"
    call: str
    review: str
    action: Action
    by: str | None
    digest: str
    reason: str = ""
    args: dict[str, Any] | None = None
    final: bool = True
    answer: Any = None
    reviewers: tuple[str, ...] | None = None
    facts: dict[str, bool] = Field(default_factory=dict, exclude_if=lambda facts: not facts)


class Suspension(FrozenModel):
    """The cause of a tool's pause: either `reviews` or `question`.

    Attributes:
        reviews: The ids of the pending reviews of the tool's sub-agent.
        question: The value that the tool asked a person about.
        response_schema: The JSON Schema of a valid answer.
        interrupt: The id of the question's interrupt in a nested graph.
        namespace: The checkpoint namespace of the tool's nested graphs.
    """

    reviews: tuple[str, ...] = ()
    question: Any = None
    response_schema: dict[str, Any] | None = None
    interrupt: str | None = None
    namespace: str = ""


class EffectRecord(FrozenModel):
    """A change in a call's execution state.

    Attributes:
        call: The call's id.
        state: The new state.
        attempt: The number of the execution attempt.
        content: The result that the model receives, if `state` is `done`, `failed` or `refused`.
        error: Whether `content` reports an error.
        artifact: Tool output that the model does not receive.
        served: In a fork, the origin of the result if the tool did not run.
        suspension: The cause of the pause, if `state` is `paused`.
        cancelled_by: The user whose cancellation ended the call.
    """

    kind: Literal["effect"] = "effect"
    call: str
    state: EffectState
    attempt: int = 0
    content: str | list[Any] = ""
    error: bool = False
    artifact: Any = None
    served: Literal["recorded", "simulated", "changed"] | None = None
    suspension: Suspension | None = None
    cancelled_by: str | None = None


class GrantRecord(FrozenModel):
    """The creation of a grant. It follows the approval that it remembers.

    Attributes:
        call: The id of the approved call, whose final arguments the grant covers.
        grant: The grant's id.
        by: The approver.
        remember: Whether it covers this thread, the threads of `by`, or all of the agent's threads.
        wide_scope: How one argument may vary, or None if it covers only the exact call.
        expires_at: When it ends, in seconds since the epoch.
        needs_reviewer: Whether it holds only while `by` is a reviewer.
    """

    kind: Literal["grant"] = "grant"
    call: str
    grant: str
    by: str
    remember: Remember
    wide_scope: WideScope | None = None
    expires_at: float | None = None
    needs_reviewer: bool = False


class RevocationRecord(FrozenModel):
    """The revocation of a grant, in the thread that gave it.

    Attributes:
        call: The `call` of the `GrantRecord`.
        grant: The grant's id.
        by: The user who revoked it, or None for an operator's command.
        reason: The explanation.
    """

    kind: Literal["revocation"] = "revocation"
    call: str
    grant: str
    by: str | None
    reason: str = ""


CallEventRecord = ReviewRecord | DecisionRecord | EffectRecord
Record = MessageRecord | VerdictRecord | CallEventRecord | GrantRecord | RevocationRecord


@dataclass(frozen=True, slots=True)
class Step:
    """One entry of a thread's event log.

    Attributes:
        thread: The thread's name.
        id: The position in the log, starting at 1.
        kind: The `kind` of the record.
        at: When it was written, in seconds since the epoch.
        record: The record, or None if the thread was erased.
    """

    thread: str
    id: int
    kind: str
    at: float
    record: Record | None


def parse_record(body: str) -> Record:
    """Parse the JSON `body` of a stored record into the type that its `kind` names."""
    return _get_record_adapter().validate_json(body)


@cache
def _get_record_adapter() -> TypeAdapter[Record]:
    return TypeAdapter(Annotated[Record, Field(discriminator="kind")])
