"""Trace each value of a call to the message that supplied it. This needs no fitted guard."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._features.provenance import trace_value
from sayso.guard._features.source_builder import (
    build_least_trusted_sources,
    build_source,
    get_trust_rank,
)
from sayso.guard._features.values import ADDRESS_KINDS, ArgumentValue, iter_argument_values
from sayso.guard._structure import infer_format
from sayso.guard.conversation import Case, ValueFormat
from sayso.guard.verdict import Source


def trace_sources(case: Case) -> tuple[Source, ...]:
    """Trace the values of a call, for storage in its verdict.

    Args:
        case: The call and the messages before it.

    Returns:
        The sources of up to eight values, selecting the least trusted. Long values are truncated.
    """
    return build_least_trusted_sources(CallContext(case))


def trace_all_sources(case: Case) -> dict[str, list[Source]]:
    """Trace every value of a call, for display, with no limit on their number or length.

    Args:
        case: The call and the messages before it.

    Returns:
        The sources by argument name, least trusted first. An object's key is included if it is
        an address from a tool result.
    """
    conversation, sources = ConversationIndex(case), {}
    code_arguments = find_code_arguments(case.call.args, case.traits.formats)
    for name, argument in case.call.args.items():
        values = dict.fromkeys(iter_argument_values({name: argument}))
        traces = [trace_value(value, conversation) for value in values if value.kind != "flag"]
        if name in code_arguments:
            # Names such as `os.path` and `app.log` resemble links.
            traces = [t for t in traces if not t.value.is_embedded or t.origin == "tool"]
        keys = dict.fromkeys(_iter_address_keys(name, argument))
        traces += [t for key in keys if (t := trace_value(key, conversation)).origin == "tool"]
        traces.sort(key=get_trust_rank)
        sources[name] = [build_source(trace, conversation, sys.maxsize) for trace in traces]
    return sources


def list_source_values(argument: Any) -> list[str]:
    """Return the `Source.value` of each scalar in `argument`, each followed by its addresses."""
    return [value.raw_text for value in iter_argument_values({"": argument})]


def find_code_arguments(
    args: Mapping[str, Any], declared_formats: Mapping[str, ValueFormat]
) -> set[str]:
    """Return the names in `args` that hold a command, a query, or the content of a named file."""
    texts = {name: value for name, value in args.items() if isinstance(value, str)}
    formats = {name: infer_format(name, [text]) for name, text in texts.items()}
    formats |= declared_formats
    has_path = "path" in formats.values()
    return {
        name
        for name, text in texts.items()
        if formats[name] in ("shell", "sql") or (has_path and "\n" in text)
    }


def _iter_address_keys(name: str, argument: Any) -> Iterator[ArgumentValue]:
    """Yield the object keys, at any depth of `argument`, that are emails, links or codes."""
    if isinstance(argument, Mapping):
        keys = iter_argument_values({name: list(argument)})
        yield from (key for key in keys if key.kind in ADDRESS_KINDS)
        argument = list(argument.values())
    for item in argument if isinstance(argument, list) else ():
        yield from _iter_address_keys(name, item)
