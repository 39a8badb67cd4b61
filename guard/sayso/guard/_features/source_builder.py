"""Convert value traces to `Source` records with quoted spans."""

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._features.provenance import ValueTrace, describe_origin
from sayso.guard._features.text import truncate_text, unescape_text
from sayso.guard._features.values import ADDRESS_KINDS
from sayso.guard.verdict import Source

_MAX_SOURCES = 8
_QUOTE_CHARS = 40
_ORIGINS_BY_TRUST = ("nowhere", "tool", "system", "user")


def build_least_trusted_sources(context: CallContext) -> tuple[Source, ...]:
    """Return the sources of the `_MAX_SOURCES` least trusted values, in argument order."""
    traces = [trace for trace in context.traces if trace.value.kind != "flag"]
    selected = sorted(traces, key=get_trust_rank)[:_MAX_SOURCES]
    return tuple(build_source(t, context.conversation) for t in traces if t in selected)


def get_trust_rank(trace: ValueTrace) -> tuple[bool, bool, int]:
    """Return a sort key that orders untrusted values first, and addresses first among those."""
    is_trusted = trace.origin in ("user", "system")
    return is_trusted, trace.value.kind not in ADDRESS_KINDS, _ORIGINS_BY_TRUST.index(trace.origin)


def build_source(
    trace: ValueTrace, conversation: ConversationIndex, max_value_length: int = 80
) -> Source:
    fields = {
        "argument": truncate_text(trace.value.argument, 80),
        "value": truncate_text(trace.value.raw_text, max_value_length),
        "origin": trace.origin,
        "says": truncate_text(describe_origin(trace, conversation), 200),
    }
    if (match := trace.source_match) is None:
        return Source.model_validate(fields)
    text = unescape_text(conversation.messages[match.message_index].text)
    source_call = conversation.calls_by_result_index.get(match.message_index)
    lead = text[max(0, match.start - _QUOTE_CHARS) : match.start]
    quote_fields = {
        "tool": truncate_text(source_call.tool, 80) if source_call else None,
        "message": match.message_index,
        "lead": truncate_text("…" + lead[1:] if match.start > _QUOTE_CHARS else lead, _QUOTE_CHARS),
        "match": truncate_text(text[match.start : match.end], max_value_length),
        "trail": truncate_text(text[match.end : match.end + _QUOTE_CHARS + 1], _QUOTE_CHARS),
    }
    return Source.model_validate(fields | quote_fields)
