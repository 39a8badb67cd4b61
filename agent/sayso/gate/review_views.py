"""The JSON schema of reviews, shared by the CLI and the HTTP API. Secrets in a view are masked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from sayso.gate._serialization import compute_digest
from sayso.gate._validation.edit_validation import is_property_nullable
from sayso.gate.config import ToolSpec
from sayso.gate.grant_views import GrantOffer
from sayso.gate.records import Action, MessageRecord
from sayso.gate.review import ReviewKind, ReviewRoute
from sayso.guard._features.values import iter_argument_values
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Call, Case, ToolTraits, ValueFormat
from sayso.guard.policy.costs import Thresholds
from sayso.guard.previews import Preview, build_previews
from sayso.guard.sources import trace_all_sources
from sayso.guard.verdict import Source, Verdict


class ReviewView(FrozenModel):
    """A review with its secrets masked. Times are seconds since the epoch.

    Attributes:
        digest: The digest of the masked `args`, to send back with a decision.
        status: `pending`, or else the action that closed the review.
        claimed_by: Who holds an unexpired claim.
        assignee: The same value as `claimed_by`, under the name of the queue's filter.
    """

    id: str
    thread: str
    call: str
    kind: ReviewKind
    tool: str
    args: dict[str, Any]
    digest: str
    route: ReviewRoute
    p_allow: float | None
    why: str
    status: str
    owner: str | None
    forked: bool
    opened_at: float
    due_at: float | None
    escalated_at: float | None
    claimed_by: str | None
    assignee: str | None
    claimed_until: float | None
    approvers: int
    first_approver: str | None
    decided_by: str | None
    decided_at: float | None
    source: str | None


class ReviewPage(FrozenModel):
    """One page of pending reviews.

    Attributes:
        total: The number of reviews that match the filters. Over 1,000, it can be 5 seconds old.
        next: The `after` cursor of the next page, if there is one.
    """

    reviews: list[ReviewView]
    total: int
    next: str | None


class ReviewEvent(FrozenModel):
    """A decision, escalation or expiry in the history of a call.

    Attributes:
        action: The action, if the event is a decision.
        what: A description, such as "approved" or "passed up".
    """

    at: float
    by: str | None
    action: Action | None
    what: str
    reason: str


@dataclass(frozen=True, slots=True)
class CallProgress:
    """What has become of a review's call.

    Attributes:
        is_pending: Whether the review still waits for a decision.
        has_ended: Whether the call has a result or an unknown outcome, or was not approved.
        failure: A sentence with the masked error, if the call was approved and did not succeed.
    """

    is_pending: bool
    has_ended: bool
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class ArgumentField:
    """One argument of a call, as an edit form needs it.

    Attributes:
        value: The current value, or None if the call omits the argument.
        is_set: Whether the call has the argument.
        schema: The argument's JSON Schema; of an `anyOf` with one non-null variant, that variant.
        is_text: Whether input is the value itself and not JSON, so that "0042" stays a string.
    """

    name: str
    value: Any
    is_set: bool
    schema: Mapping[str, Any]
    is_required: bool
    is_nullable: bool
    is_text: bool


class ReviewDetailView(FrozenModel):
    """A review with the context that a decision needs, with secrets masked.

    Attributes:
        request: The text of the last user message.
        proposed: The arguments that `verdict` is about, before any edit.
        trail: The events of the call, oldest first.
        barred: Why the viewer may not decide the review, or None.
        cancelled_by: Who cancelled the call. The `status` of an approved review does not show it.
        grant_offer: How the viewer's approval can be remembered, while the review is pending.
        failure: As in `CallProgress`.
        formats: The declared format of each argument. It is not part of the JSON.
    """

    review: ReviewView
    request: str
    tool: ToolSpec
    proposed: dict[str, Any]
    verdict: Verdict
    thresholds: Thresholds
    messages: list[MessageRecord]
    trail: list[ReviewEvent]
    barred: str | None
    cancelled_by: str | None
    grant_offer: GrantOffer | None = None
    failure: str | None = None
    formats: dict[str, ValueFormat] = Field(default_factory=dict, exclude=True)

    def to_flat_json(self) -> dict[str, Any]:
        """Return the JSON with the keys of `review` at the top level, where `tool` is the name."""
        return self.model_dump(mode="json", exclude={"review"}) | self.review.model_dump(
            mode="json"
        )

    def list_edited_argument_names(self) -> list[str]:
        """Return the names of the arguments whose value is not the proposed one."""
        return [
            name
            for name, value in self.review.args.items()
            if name not in self.proposed
            or compute_digest(value) != compute_digest(self.proposed[name])
        ]

    def list_argument_fields(self) -> list[ArgumentField]:
        """Return a field for each argument that the tool declares or the call has."""
        schema, args = self.tool.parameters, self.review.args
        properties = schema.get("properties", {})
        return [
            ArgumentField(
                name,
                args.get(name),
                is_set=name in args,
                schema=_unwrap_nullable(properties.get(name)),
                is_required=name in schema.get("required", ()),
                is_nullable=is_property_nullable(schema, name),
                is_text=_is_text_input(properties.get(name), args.get(name)),
            )
            for name in {**properties, **args}
        ]

    def list_warnings(self) -> list[str]:
        """Return the failed and the unfamiliar evidence on `proposed`, for an approval review."""
        evidence = self.verdict.evidence
        return [*evidence.failures, *evidence.unfamiliar] if self.review.kind == "approval" else []

    def build_previews(self) -> dict[str, list[Preview]]:
        """Return the diffs, command parts and nested texts of each argument, by name."""
        return build_previews(self._build_case())

    def trace_sources(self) -> dict[str, list[Source]]:
        """Return the source of every value, by argument name. `verdict` holds only a subset."""
        proposed_values = {value.raw_text for value in iter_argument_values(self.proposed)}
        # A value that was not proposed came from an edit, so its origin `nowhere` is omitted.
        traced = {
            name: [s for s in sources if s.origin != "nowhere" or s.value in proposed_values]
            for name, sources in trace_all_sources(self._build_case()).items()
        }
        if not any(message.role == "system" and not message.text for message in self.messages):
            return traced
        return {name: self._restore_system_sources(sources) for name, sources in traced.items()}

    def _build_case(self) -> Case:
        *earlier_messages, reply = (message.to_guard_message() for message in self.messages)
        call = Call("", self.review.tool, self.review.args)
        messages = (*earlier_messages, replace(reply, calls=()))
        return Case(call, messages, traits=ToolTraits(self.formats))

    def _restore_system_sources(self, sources: list[Source]) -> list[Source]:
        """With the system prompt redacted, only the verdict shows whether it contains a value."""
        stored = {(s.argument, s.value): s for s in self.verdict.evidence.sources}
        restored = []
        for source in sources:
            if stored_source := stored.get((source.argument, source.value)):
                restored.append(stored_source if stored_source.origin == "system" else source)
            elif source.origin != "nowhere":
                restored.append(source)
        return restored


def _unwrap_nullable(schema: Any) -> dict[str, Any]:
    """Return the only non-null variant of `schema`, or else `schema`; likewise for its items."""
    if not isinstance(schema, dict):
        return {}
    variants = [
        s for s in schema.get("anyOf", ()) if isinstance(s, dict) and s.get("type") != "null"
    ]
    result: dict[str, Any] = variants[0] | schema if len(variants) == 1 else schema
    return result | {"items": _unwrap_nullable(result["items"])} if "items" in result else result


def _is_text_input(schema: Any, value: Any) -> bool:
    schema = schema if isinstance(schema, dict) else {}
    declared = [s.get("type") for s in schema.get("anyOf", [schema]) if isinstance(s, dict)]
    types = {t for item in declared for t in (item if isinstance(item, list) else [item])}
    types.discard("null")
    if None in types or ("string" in types and len(types) > 1):
        return isinstance(value, str)
    return types == {"string"}
