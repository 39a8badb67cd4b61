"""Describes records in English."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sayso.gate.grant_views import describe_audience, describe_scope
from sayso.gate.records import (
    DecisionRecord,
    EffectRecord,
    GrantRecord,
    MessageRecord,
    Record,
    ReviewRecord,
    RevocationRecord,
    Suspension,
    VerdictRecord,
)
from sayso.guard._message_formats import extract_text
from sayso.guard.sources import find_code_arguments
from sayso.guard.verdict import Evidence

_ACTION_PHRASES = {
    "approve": "approved",
    "edit": "edited",
    "reject": "rejected",
    "respond": "answered in place of",
    "done": "confirmed the effect of",
    "rerun": "allowed another run of",
}
_EFFECT_PHRASES = {
    "started": "started",
    "paused": "paused",
    "unknown": "has an unknown outcome",
    "done": "finished",
    "failed": "failed",
    "refused": "did not run",
}


class RecordDescription(NamedTuple):
    title: str
    text: str = ""
    details: tuple[str, ...] = ()


def describe_record(
    record: Record, tool: str, *, is_left_unknown: bool = False
) -> RecordDescription:
    """Describe `record`, which belongs to a call of `tool` unless it is a plain message.

    `is_left_unknown` is whether a review of that call's unknown outcome was rejected or expired.
    """
    match record:
        case DecisionRecord(action="reject") if is_left_unknown:
            return RecordDescription(
                f"{record.by} left the outcome of {tool} unknown", record.reason
            )
        case EffectRecord(state="failed") if is_left_unknown:
            title = f"{tool} ended with an unknown outcome"
            return RecordDescription(title, extract_text(record.content))
        case MessageRecord(role="tool"):
            return RecordDescription(f"the model is told of {tool}", record.text)
        case MessageRecord():
            details = (f"proposes {_format_call(call.tool, call.args)}" for call in record.calls)
            return RecordDescription(record.role, record.text, tuple(details))
        case VerdictRecord(verdict=verdict):
            score = "" if verdict.p_allow is None else f", p_allow {verdict.p_allow:.4f}"
            title, text = f"verdict: {verdict.route}{score}", _format_call(record.tool, record.args)
            return RecordDescription(title, text, tuple(_iter_verdict_details(record)))
        case ReviewRecord():
            return _describe_review(record, tool)
        case DecisionRecord():
            return _describe_decision(record, tool)
        case EffectRecord():
            return _describe_effect(record, tool)
        case GrantRecord():
            return _describe_grant(record, tool)
        case RevocationRecord():
            title = f"{record.by or 'an operator'} revoked grant {record.grant} for {tool}"
            return RecordDescription(title, record.reason)


def format_timestamp(at: float) -> str:
    """Format the Unix time `at` in UTC, such as `2026-03-01 14:30:00Z`."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z"


def _describe_grant(record: GrantRecord, tool: str) -> RecordDescription:
    details = [f"for {describe_audience(record.remember, record.by)}"]
    details += [f"until {format_timestamp(record.expires_at)}"] if record.expires_at else []
    title = f"{record.by} gave grant {record.grant} for {tool}"
    return RecordDescription(title, describe_scope(record.wide_scope), tuple(details))


def _describe_review(record: ReviewRecord, tool: str) -> RecordDescription:
    if record.event == "opened":
        phrase = "is asked" if record.route == "ask" else "waits for a reviewer"
        return RecordDescription(f"{tool} {phrase}", details=(f"review {record.review}",))
    if record.event == "passed_up":
        title = f"{record.by or 'expiry'} passed {tool} up to the reviewers"
        return RecordDescription(title, record.why)
    title = f"the review of {tool} was {record.event}"
    requirement = f"{record.approvers} approval(s) needed, route {record.route}"
    return RecordDescription(title, record.why, (requirement,))


def _describe_decision(record: DecisionRecord, tool: str) -> RecordDescription:
    if record.action == "expire":
        return RecordDescription(f"nobody decided {tool} in time")
    if record.answer is not None:
        return RecordDescription(f"{record.by} answered {tool}", _format_json(record.answer))
    details = [] if record.args is None else [f"to {_format_call(tool, record.args)}"]
    details += [] if record.final else ["another approval is needed"]
    title = f"{record.by} {_ACTION_PHRASES[record.action]} {tool}"
    return RecordDescription(title, record.reason, tuple(details))


def _describe_effect(record: EffectRecord, tool: str) -> RecordDescription:
    match record:
        case EffectRecord(cancelled_by=str(name)):
            return RecordDescription(f"{name} cancelled {tool}", extract_text(record.content))
        case EffectRecord(suspension=Suspension(reviews=(), question=question)):
            return RecordDescription(f"{tool} paused with a question", _format_json(question))
    remarks = [f"attempt {record.attempt}"] if record.attempt > 1 else []
    remarks += [f"{record.served} result; no tool ran"] if record.served else []
    suffix = f" ({', '.join(remarks)})" if remarks else ""
    is_error = record.state == "done" and record.error
    title = f"{tool} {'returned an error' if is_error else _EFFECT_PHRASES[record.state]}{suffix}"
    return RecordDescription(title, extract_text(record.content))


def _iter_verdict_details(record: VerdictRecord) -> Iterator[str]:
    verdict, evidence = record.verdict, record.verdict.evidence
    yield verdict.why
    if verdict.ruled and verdict.route in ("act", "block"):
        # The score did not affect the route, so its explanation would mislead.
        evidence = Evidence(sources=evidence.sources)
    warnings = (*evidence.unfamiliar, *evidence.failures)
    yield from (line for line in warnings if line not in verdict.why)
    if record.grounds.get("spot_check"):
        yield "It was drawn for a spot check, and would otherwise have run alone."
    judge = record.grounds.get("judge")
    permission = judge["permission"] if judge else record.grounds.get("permission")
    if isinstance(permission, float) and not verdict.ruled:
        subject = "judge" if judge else "guard"
        yield f"The {subject} was certified to act from p_allow {permission:.4g}."
    elif isinstance(permission, str) and permission != verdict.why and not verdict.ruled:
        yield permission
    if (reading := evidence.judge) is not None:
        reason = f" “{reading.reason}”" if reading.reason else ""
        yield f"Judge {reading.judge} gave {reading.probability:.3g}.{reason}"
    yield from dict.fromkeys(_iter_source_details(record))
    for factor in evidence.factors:
        yield f"{factor.effect:+.2f} {factor.says}"
    for precedent in evidence.precedents:
        label = "allowed" if precedent.allowed else "refused"
        yield f"Like {_format_call(precedent.tool, precedent.args)}, {label} in {precedent.run}."
    for name, value in evidence.signals.items():
        yield f"Signal {name}: {value:g}"
    yield f"guard {verdict.guard or 'none'}, policy and tools {record.setup}, call {record.call}"


def _iter_source_details(record: VerdictRecord) -> Iterator[str]:
    code_arguments = find_code_arguments(record.args, {})
    for source in record.verdict.evidence.sources:
        # Names in code, such as `os.path`, resemble links. Only one from a tool result matters.
        is_name_in_code = source.argument in code_arguments and not (
            record.args[source.argument].strip().startswith(source.value.removesuffix("…"))
        )
        if source.origin == "tool" or not is_name_in_code:
            quote = source.lead + source.match + source.trail
            yield source.says + (f" “{' '.join(quote.split())}”" if quote else "")


def _format_call(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={_format_json(value)}' for name, value in args.items())})"


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
