"""Digests that are equal for a call and for its respellings."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sayso.guard._structure.addresses import parse_addresses
from sayso.guard._structure.formats import (
    extract_texts,
    infer_format,
    join_argv,
    list_name_words,
    parse_value,
)
from sayso.guard._usage.ledger import compute_key
from sayso.guard.conversation import Message
from sayso.guard.policy._similarity import format_value, normalize_number, normalize_text

_NOTE_NAMES = re.compile(
    r"(.* )?(notes?|memo|reason|comment|remarks?|description|justification|explanation|rationale"
    r"|purpose|narrative)( text)?"
)
# Beside an amount, these are notes too. Without one, they are the content of a message.
_PAYMENT_NOTE_NAMES = re.compile(r"(.* )?(subject|message|text|title|body|label|details|summary)")
_AMOUNT_NAMES = re.compile(r"(.* )?(amount|total|price|quantity|cents)( .*)?")
_REQUEST_ID_NAMES = re.compile(
    r"(.* )?(idempoten\w+|dedup\w*|nonce|timestamp|(request|trace|correlation|client) (id|token))"
    r"( .*)?"
)
_ID_NAMES = re.compile(r"(.* )?(id|uuid|guid|key|token|ref|reference)")
_GENERATED_VALUE = re.compile(
    r"([a-z]+[-_])?((?=\d*[a-f])[0-9a-f]{12,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|\d{4}-\d\d-\d\d[t ]\d\d:\d\d:\d\d\.\d+\S*",
    re.IGNORECASE,
)
_OPERATION_NAMES = re.compile(
    r"(.* )?(method|action|operation|op|verb|subcommand|function|tool|endpoint)( name| type)?"
)
_MIN_PROSE_WORDS = 5
_MAX_ID_LENGTH = 100
_PUNCTUATION = re.compile(r"""[\s"']+|(?<=[\w"'])[.,;!]+(?=\s|$)|(?<=\w)/$""")


def compute_fingerprints(
    agent: str, tool: str, args: Mapping[str, Any], messages: Sequence[Message] = ()
) -> tuple[str, str, str]:
    """Return three digests of a call, each of which ignores more than the one before it.

    The first ignores spelling. The second also ignores notes and request ids, and the third also
    ignores the ids that are in none of `messages`. One that would ignore every argument, and so
    match every call of the tool, equals the one before it.
    """
    leaves = list(_iter_leaves(args))
    has_amount = any(_AMOUNT_NAMES.fullmatch(_get_name(path)) for path, _ in leaves)
    notes = {path for path, value in leaves if _is_note(path, value, has_amount=has_amount)}
    ids = {path for path, value in leaves if _is_generated_id(path, value, messages)}
    exact = _canonicalize(args, "", ())
    reworded = (notes and _canonicalize(args, "", notes)) or exact
    regenerated = (ids and _canonicalize(args, "", notes | ids)) or reworded
    first, second, third = (compute_key(agent, tool, c) for c in (exact, reworded, regenerated))
    return first, second, third


def list_operation_properties(args: Mapping[str, Any]) -> list[str]:
    """Return what tells one operation of a general tool from another, without ids or literals.

    Examples are the programs of a command, the statement types of SQL and the endpoint of a URL.
    """
    properties = set[str]()
    for path, value in _iter_leaves(args):
        for text in extract_texts(path, value):
            value_format = infer_format(path, [text])
            if value_format in ("shell", "sql", "url"):
                parsed = parse_value(value_format, text)
                properties |= {" ".join(p) for part in parsed.parts for p in part.properties}
                if parsed.problem:
                    properties.add(text)
                if value_format == "url":
                    properties.add(re.sub(r"[?#].*|[^/]*\d[^/]*", "", text))
            elif _OPERATION_NAMES.fullmatch(_get_name(path)):
                properties.add(f"{path} {text.casefold()}")
    return sorted(properties)


def _is_note(path: str, value: object, *, has_amount: bool) -> bool:
    name = _get_name(path)
    if _NOTE_NAMES.fullmatch(name) or _REQUEST_ID_NAMES.fullmatch(name):
        return True
    word_count = len(value.split(maxsplit=_MIN_PROSE_WORDS)) if isinstance(value, str) else 0
    is_prose = word_count >= _MIN_PROSE_WORDS
    return has_amount and (is_prose or bool(_PAYMENT_NOTE_NAMES.fullmatch(name)))


def _is_generated_id(path: str, value: object, messages: Sequence[Message]) -> bool:
    """Without a conversation to trace it in, only its form can mark a value as generated."""
    if not isinstance(value, str | int) or len(text := str(value)) > _MAX_ID_LENGTH:
        return False
    has_id_name = len(messages) > 1 and _ID_NAMES.fullmatch(_get_name(path))
    if not (has_id_name or _GENERATED_VALUE.fullmatch(text)):
        return False
    return not any(m.role != "assistant" and text in m.text for m in reversed(messages))


def _canonicalize(value: object, path: str, ignored_paths: Collection[str]) -> str:
    """Return one text for all spellings of `value`. It is empty for an absent or empty value."""
    value = join_argv(path, value) or value
    if isinstance(value, Mapping):
        fields = ((k, _canonicalize(v, f"{path}.{k}", ignored_paths)) for k, v in value.items())
        items = sorted(f"{key}={text}" for key, text in fields if text)
        return compute_key(items) if items else ""
    if isinstance(value, list | tuple):
        return ",".join(
            sorted(filter(None, (_canonicalize(v, path, ignored_paths) for v in value)))
        )
    if value is None or path in ignored_paths:
        return ""
    text = normalize_text(format_value(value)).casefold()
    if "@" in text and not (addresses := parse_addresses(text)).problem:
        return ",".join(sorted(part.address for part in addresses.parts))
    return normalize_number(text) or _PUNCTUATION.sub("", text)


def _iter_leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    value = join_argv(path, value) or value
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iter_leaves(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_leaves(item, path)
    else:
        yield path, value


def _get_name(path: str) -> str:
    return " ".join(list_name_words(path))
