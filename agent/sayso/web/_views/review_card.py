"""The view model of a review on a page: each argument with its sources."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sayso.gate import ReviewDetailView, is_same_user
from sayso.gate.records import MessageRecord
from sayso.guard.previews import Preview, TextDiff
from sayso.guard.verdict import Source
from sayso.web._auth.dependencies import RequestContext
from sayso.web._views.edit_form import FormField, build_form_field
from sayso.web._views.markup import find_hidden_characters, format_value

_RECENT_MESSAGE_COUNT = 20


@dataclass(frozen=True, slots=True)
class ArgumentRow:
    name: str
    value: Any
    sources: tuple[Source, ...] = ()
    edit_note: str = ""
    is_default: bool = False
    previews: tuple[Preview, ...] = ()

    @property
    def is_shown_as_diff(self) -> bool:
        return isinstance(self.value, str) and any(isinstance(p, TextDiff) for p in self.previews)

    @property
    def tool_origins(self) -> dict[str, str]:
        """The origin of each single-line value that only a tool result supplied."""
        return {s.value: "tool" for s in self.sources if s.origin == "tool" and "\n" not in s.value}

    @property
    def origins(self) -> dict[str, str]:
        return {source.value: source.origin for source in self.sources}

    @property
    def display_sources(self) -> list[Source]:
        """Every source in a tool result, and one other source for each description."""
        unique = {(s.says, s.value if s.origin == "tool" else ""): s for s in self.sources}
        return list(unique.values())

    @property
    def has_hidden_characters(self) -> bool:
        return bool(find_hidden_characters(format_value(self.value)))


@dataclass(frozen=True, slots=True)
class MessageExcerpt:
    """A message, with the origin of each value that the call took from it."""

    index: int
    message: MessageRecord
    speaker: str
    origins: dict[str, str]


@dataclass(frozen=True, slots=True)
class ReviewCard:
    detail: ReviewDetailView
    arguments: list[ArgumentRow]
    excerpts: list[MessageExcerpt]
    fields: list[FormField]
    request_origins: dict[str, str]
    superseded_event_indexes: set[int]
    is_edited: bool
    is_claimed_by_viewer: bool
    is_approved_by_viewer: bool
    is_cancellable: bool


def build_review_card(context: RequestContext, review_id: str) -> ReviewCard:
    detail = context.get_review_detail(review_id)
    review, arguments = detail.review, list(_iter_argument_rows(detail))
    sources = [source for argument in arguments for source in argument.sources]
    # A user who can reject the review does not need a cancel button.
    can_reject = review.status == "pending" and not detail.barred
    offers_cancel = context.principal.has_permission("decide") and not can_reject
    return ReviewCard(
        detail,
        arguments,
        _select_excerpts(detail.messages, sources),
        list(map(build_form_field, detail.list_argument_fields())),
        request_origins={source.match: "user" for source in sources if source.origin == "user"},
        superseded_event_indexes=_find_superseded_event_indexes(detail),
        is_edited=review.args != detail.proposed,
        is_claimed_by_viewer=is_same_user(review.claimed_by, context.username),
        is_approved_by_viewer=is_same_user(review.first_approver, context.username),
        is_cancellable=offers_cancel and context.reviews.may_cancel(review.id, by=context.username),
    )


def _find_superseded_event_indexes(detail: ReviewDetailView) -> set[int]:
    """Return the indexes in `detail.trail` of approvals and edits that no longer count."""
    review, trail = detail.review, detail.trail
    edits = [index for index, event in enumerate(trail) if event.action == "edit"]
    approvals = [index for index, event in enumerate(trail) if event.action == "approve"]
    superseded = {index for index in edits + approvals if index < max(edits, default=0)}
    if (review.kind, review.status) == ("approval", "pending"):
        superseded |= {
            i for i in approvals if not is_same_user(trail[i].by or "", review.first_approver)
        }
    return superseded


def _iter_argument_rows(detail: ReviewDetailView) -> Iterator[ArgumentRow]:
    """Yield the call's arguments, then the defaults of those that it omits."""
    args, proposed = detail.review.args, detail.proposed
    sources, edited_names = detail.trace_sources(), detail.list_edited_argument_names()
    previews = detail.build_previews()
    for name, value in args.items():
        note = ""
        if name in edited_names:
            original = format_value(proposed[name])[:200] if name in proposed else "nothing"
            note = f"Edited by a person. The agent proposed {original}"
        yield ArgumentRow(name, value, tuple(sources[name]), note, previews=tuple(previews[name]))
    for name, schema in detail.tool.parameters.get("properties", {}).items():
        if (
            name not in args
            and isinstance(schema, dict)
            and schema.get("default") not in (None, "")
        ):
            yield ArgumentRow(name, schema["default"], is_default=True)


def _select_excerpts(messages: list[MessageRecord], sources: list[Source]) -> list[MessageExcerpt]:
    """Return the recent messages, and each earlier one that is the source of a value."""
    tool_names: dict[str | None, str] = {}
    excerpts = []
    for index, message in enumerate(messages):
        tool_names |= {call.id: call.tool for call in message.calls}
        origins: dict[str, str] = {s.match: s.origin for s in sources if s.message == index}
        is_recent = index >= len(messages) - _RECENT_MESSAGE_COUNT and message.role != "system"
        if (origins or is_recent) and (message.text or message.calls):
            is_result = message.role == "tool"
            speaker = tool_names.get(message.call_id, "tool") if is_result else message.role
            excerpts.append(MessageExcerpt(index, message, speaker, origins))
    return excerpts
