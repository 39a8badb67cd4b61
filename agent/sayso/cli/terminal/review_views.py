"""Renders reviews as text."""

import time
from collections.abc import Iterator, Sequence

from rich.text import Text

from sayso.cli.terminal.console import Field, SafeConsole
from sayso.cli.terminal.formatting import (
    TextPart,
    build_text,
    format_call,
    format_duration,
    format_probability,
    format_value,
    truncate_line,
)
from sayso.cli.terminal.preview_views import format_hidden_note, format_preview
from sayso.gate import ReviewDetailView, ReviewView
from sayso.gate.review import describe_review_status
from sayso.guard import Evidence, JudgeReading, Source, format_count

_MAX_VALUE_LENGTH = 1200
_MAX_VALUE_LINES = 40
_MAX_EVIDENCE_ITEMS = 2
_GAUGE_WIDTH = 20
_LABEL_COLUMN_WIDTH = 18
_SOURCE_CONTEXT_LENGTH = 10
_TITLE_BY_KIND = {"outcome": "Outcome unknown", "question": "Question"}
_TABLE_HEADER = ("review", "route", "p_allow", "age", "source", "thread", "held by", "call")


def print_review_table(console: SafeConsole, reviews: Sequence[ReviewView]) -> None:
    now = time.time()
    rows: list[list[TextPart]] = [[(title, "dim") for title in _TABLE_HEADER]]
    for review in reviews:
        route = {"outcome": "unknown", "question": "question"}.get(review.kind, review.route)
        rows.append(
            [
                review.id,
                (route, review.route),
                format_probability(review.p_allow),
                format_duration(now - review.opened_at),
                review.source or "",
                truncate_line(review.thread, 24) if console.is_terminal else review.thread,
                truncate_line(review.claimed_by or "", 16),
                format_call(review.tool, review.args, 300),
            ]
        )
    if not any(review.claimed_by for review in reviews):
        for row in rows:
            del row[_TABLE_HEADER.index("held by")]
    console.print_table(rows)


def print_review(
    console: SafeConsole, detail: ReviewDetailView, *, full: bool = False, show_request: bool = True
) -> None:
    """Print the request, the call, `p_allow` and the evidence. `full` disables truncation."""
    review = detail.review
    margin = ("▌ ", review.route)
    title = _TITLE_BY_KIND.get(review.kind, review.route.title())
    subtitle = f"  review {review.id} · thread {review.thread}"
    subtitle += f" · {review.source}" if review.source else ""
    console.print_line()
    console.print_line(margin, (title, "bold"), (subtitle, "dim"))
    fields = [("request", _truncate_value(detail.request, full))] if show_request else []
    fields.append(("call", build_text((review.tool, "bold"))))
    fields += _iter_argument_fields(detail, full=full)
    if warnings := detail.list_warnings():
        label = "warning" if review.args == detail.proposed else "before the edit"
        fields.append((label, build_text(("\n".join(warnings), "bad"))))
    if review.kind == "approval":
        fields.append(("p_allow", _format_gauge(review)))
    fields.append(("asks" if review.kind == "question" else "why", build_text(review.why)))
    fields += _iter_status_fields(review)
    if detail.failure:
        fields.append(("result", build_text((detail.failure, "bad"))))
    if review.args != detail.proposed:
        proposed_call = format_call(review.tool, detail.proposed)
        fields.append(("edited from", _truncate_value(proposed_call, full)))
    width = console.width - _LABEL_COLUMN_WIDTH
    if source_lines := _format_sources(detail, width):
        fields.append(("sources", Text("\n").join(source_lines)))
    if review.kind == "approval" and review.args == detail.proposed:
        fields += _iter_evidence_fields(detail.verdict.evidence, width, full=full)
    console.print_fields(fields, margin)


def print_conversation(console: SafeConsole, detail: ReviewDetailView) -> None:
    """Print the messages that preceded the call."""
    fields: list[Field] = []
    for message in detail.messages:
        lines = [message.text, *(format_call(call.tool, call.args) for call in message.calls)]
        fields.append((message.role, build_text("\n".join(filter(None, lines)))))
    console.print_line()
    console.print_fields(fields, "  ")


def describe_status(review: ReviewView) -> str:
    """Return a phrase such as "approved by ana" or "waiting for a reviewer"."""
    if review.status != "pending":
        description = describe_review_status(review.status, review.kind)
        return f"{description} by {review.decided_by}" if review.decided_by else description
    if review.first_approver:
        return f"approved by {review.first_approver}, and waiting for a second approver"
    return "waiting for a reviewer" if review.route == "escalate" else "waiting for an answer"


def _iter_argument_fields(detail: ReviewDetailView, *, full: bool) -> Iterator[Field]:
    for name, previews in detail.build_previews().items():
        value = detail.review.args[name]
        if not (isinstance(value, str) and any(preview.kind == "diff" for preview in previews)):
            # A final line break would turn code into a JSON string.
            is_multiline = isinstance(value, str) and "\n" in value.strip()
            text = value if is_multiline else format_value(value)
            yield f"  {name}", _truncate_value(text, full, "bold")
        for preview in previews:
            label = "    parts" if preview.kind == "parts" else f"  {preview.argument}"
            yield label, format_preview(preview, full=full)


def _truncate_value(text: str, full: bool, style: str = "") -> Text:
    """Unless `full`, cut `text` and append the number of omitted characters."""
    prefix = text if full else "\n".join(text[:_MAX_VALUE_LENGTH].split("\n")[:_MAX_VALUE_LINES])
    if prefix == text:
        return build_text((text, style))
    note = format_hidden_note(format_count(len(text) - len(prefix), "more character"))
    return build_text((prefix, style), "\n", note)


def _format_gauge(review: ReviewView) -> Text:
    if review.p_allow is None:
        return build_text(("none", "dim"))
    filled_width = round(review.p_allow * _GAUGE_WIDTH)
    bar = ("━" * filled_width, review.route), ("─" * (_GAUGE_WIDTH - filled_width), "dim")
    return build_text((format_probability(review.p_allow), "bold"), "  ", *bar)


def _iter_status_fields(review: ReviewView) -> Iterator[Field]:
    if review.status != "pending" or review.first_approver:
        yield "status", build_text(describe_status(review))
    elif review.approvers > 1:
        yield "status", build_text("needs two approvers")
    if review.status == "pending" and review.due_at is not None:
        action = "escalated" if review.route == "ask" else "rejected"
        time_left = format_duration(review.due_at - time.time())
        yield "expiry", build_text(f"{action} in {time_left}, if nobody answers")
    if review.forked:
        note = "This thread is a fork, so the decision teaches the guard nothing."
        yield "fork", build_text(note)


def _iter_evidence_fields(evidence: Evidence, width: int, *, full: bool) -> Iterator[Field]:
    limit = None if full else _MAX_EVIDENCE_ITEMS
    max_call_length = 400 if full else min(width - 5, 200)
    lines_by_label = {
        "judge": [_format_judge_reading(evidence.judge)] if evidence.judge else [],
        "factors": [
            build_text((f"{f.effect:+.1f} ", "good" if f.effect > 0 else "bad"), f.says)
            for f in evidence.factors[:limit]
        ],
        "signals": [build_text(f"{name} {value:.3g}") for name, value in evidence.signals.items()],
        "like it": [
            build_text(
                ("allowed  ", "good") if precedent.allowed else ("refused  ", "bad"),
                (format_call(precedent.tool, precedent.args, max_call_length), "dim"),
            )
            for precedent in evidence.precedents[:limit]
        ],
    }
    for label, lines in lines_by_label.items():
        if lines:
            yield label, Text("\n").join(lines)


def _format_judge_reading(reading: JudgeReading) -> Text:
    reason = f"  “{reading.reason}”" if reading.reason else ""
    return build_text((format_probability(reading.probability), "bold"), reason)


def _format_sources(detail: ReviewDetailView, width: int) -> list[Text]:
    """Return one entry for each traced value, without duplicates."""
    lines = (
        _format_source(source, width, is_only_value=len(sources) == 1)
        for sources in detail.trace_sources().values()
        for source in sources
    )
    return list({line.plain: line for line in lines}.values())


def _format_source(source: Source, width: int, *, is_only_value: bool) -> Text:
    style = "ask" if source.origin == "nowhere" else ""
    description = build_text((truncate_line(source.says, 200), style))
    if source.says.startswith(source.argument):
        description.stylize("bold", 0, len(source.argument))
    if source.origin == "nowhere" and not is_only_value:
        return build_text(description, "\n  ", (truncate_line(source.value, 80), "underline"))
    if source.origin != "tool":
        return description
    # The text before a match is more informative than the text after, so it gets the spare width.
    suffix = source.trail[:_SOURCE_CONTEXT_LENGTH]
    suffix += "…" * (suffix != source.trail)
    match = truncate_line(source.match, 200)
    prefix_length = max(_SOURCE_CONTEXT_LENGTH, width - len(match) - len(suffix))
    prefix = source.lead
    if len(prefix) > prefix_length:
        prefix = "…" + prefix[1 - prefix_length :]
    prefix, suffix = prefix.replace("\n", " "), suffix.replace("\n", " ")
    return build_text(description, "\n  ", (prefix, "dim"), (match, "underline"), (suffix, "dim"))
