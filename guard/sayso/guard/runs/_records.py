"""Converts between a `Run` and its JSON record."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sayso.guard._message_formats import convert_to_openai, parse_log_entry
from sayso.guard.errors import InputError
from sayso.guard.runs.run import Run, list_call_keys

_FORMAT_VERSION = 1
_RESERVED_KEYS = {
    "version",
    "id",
    "group",
    "model",
    "system",
    "messages",
    "labels",
    "weights",
    "signals",
    "user",
    "self_reviewed",
}
_SPAN_MESSAGE_KEYS = ("gen_ai.input.messages", "gen_ai.output.messages")
_LABEL_VALUES = dict.fromkeys(("true", "1", "1.0", "yes", "allow", "approve"), True)
_LABEL_VALUES |= dict.fromkeys(("false", "0", "0.0", "no", "deny", "reject"), False)


def serialize_run(run: Run) -> dict[str, Any]:
    record = {"version": _FORMAT_VERSION, "id": run.id, "group": run.group, "model": run.model}
    record |= {key: value for key, value in run.metadata.items() if key not in _RESERVED_KEYS}
    record |= {"messages": [convert_to_openai(m) for m in run.messages], "labels": dict(run.labels)}
    if run.user:
        record["user"] = run.user
    if run.self_reviewed:
        record |= {"self_reviewed": sorted(run.self_reviewed)}
    optional_fields: dict[str, Mapping[str, Any]] = {"weights": run.weights, "signals": run.signals}
    return record | {key: dict(value) for key, value in optional_fields.items() if value}


def parse_run(record: Any, default_id: str) -> Run:
    """Return the run in a decoded JSON `record`, or raise `InputError`."""
    if isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict):
        raise InputError('expected an object with a list of "messages"')
    record = {k.lower() if k.lower() in _RESERVED_KEYS else k: v for k, v in record.items()}
    if "messages" not in record:
        record = _convert_otel_span_to_record(record)
    if not isinstance(record.get("messages"), list):
        raise InputError('expected an object with a list of "messages"')
    if isinstance(version := record.get("version"), int) and version > _FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than {_FORMAT_VERSION}; upgrade sayso")
    system = record.get("system")
    messages = parse_log_entry({"role": "system", "content": system}) if system else []
    for number, entry in enumerate(record["messages"], 1):
        try:
            messages.extend(parse_log_entry(entry))
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
    keys = set(list_call_keys(messages))
    run_id = _parse_identifier(record.get("id")) or default_id
    user = name.strip().casefold() if isinstance(name := record.get("user"), str) else ""
    return Run(
        id=run_id,
        group=_parse_identifier(record.get("group")) or run_id,
        model=_parse_identifier(record.get("model")),
        messages=tuple(messages),
        labels=_parse_call_values(record, "label", keys, _parse_label),
        weights=_parse_call_values(record, "weight", keys, _parse_weight),
        signals=_parse_call_values(record, "signal", keys, _parse_signals),
        metadata={key: value for key, value in record.items() if key not in _RESERVED_KEYS},
        user=user,
        self_reviewed=_parse_self_reviewed(record.get("self_reviewed") or [], keys, user),
    )


def _parse_self_reviewed(value: Any, call_keys: set[str], user: str) -> frozenset[str]:
    if not isinstance(value, list) or not all(isinstance(key, str) for key in value):
        raise InputError('"self_reviewed" must be a list of tool call ids')
    if unknown_keys := set(value) - call_keys:
        raise InputError(f'self_reviewed "{min(unknown_keys)}" matches no tool call')
    if value and not user:
        raise InputError('"self_reviewed" requires "user", the name of the person who labelled')
    return frozenset(value)


def _convert_otel_span_to_record(span: dict[str, Any]) -> dict[str, Any]:
    """Return an OpenTelemetry GenAI span as a run record, or `span` if it has no messages."""
    nested = span.get("attributes")
    attributes = span | nested if isinstance(nested, dict) else span
    if attributes.keys().isdisjoint(_SPAN_MESSAGE_KEYS):
        return span
    record = {
        "group": attributes.get("gen_ai.conversation.id"),
        "model": attributes.get("gen_ai.request.model"),
        "system": _read_array_attribute(attributes, "gen_ai.system_instructions"),
        "messages": [
            m for key in _SPAN_MESSAGE_KEYS for m in _read_array_attribute(attributes, key)
        ],
    }
    return record | {key: value for key, value in span.items() if key in _RESERVED_KEYS}


def _read_array_attribute(attributes: dict[str, Any], key: str) -> list[object]:
    """Return an attribute that is an array, which most exporters write as JSON text."""
    value = attributes.get(key) or []
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise InputError(
            f'"{key}" is not a JSON array; check that the exporter did not truncate it'
        )
    return value


def _parse_identifier(value: Any) -> str:
    return "" if value is None else str(value)


def _parse_call_values[T](
    record: dict[str, Any], kind: str, call_keys: set[str], parse_value: Callable[[Any], T]
) -> dict[str, T]:
    """Parse the labels, weights or signals of `record`, whose keys must be in `call_keys`."""
    raw_values = record.get(f"{kind}s") or {}
    if not isinstance(raw_values, dict):
        raise InputError(f'"{kind}s" must be an object keyed by tool call id')
    values = {}
    for key, value in raw_values.items():
        if value is None or value == "":
            continue
        if f"{key}#2" in call_keys:
            fix = f'name one, as in "{key}#1" or "{key}#2"'
            raise InputError(f'{kind} "{key}" matches several tool calls; {fix}')
        if key not in call_keys:
            raise InputError(f'{kind} "{key}" matches no tool call')
        try:
            values[key] = parse_value(value)
        except InputError as error:
            raise InputError(f'{kind} "{key}" is {json.dumps(value)[:60]}; {error}') from None
    return values


def _parse_label(value: Any) -> bool:
    label = _LABEL_VALUES.get(str(value).strip().lower())
    if label is None:
        raise InputError("write true or false")
    return label


def _parse_weight(value: Any) -> float:
    if (weight := _parse_finite_number(value)) <= 0:
        raise InputError("write a number above 0")
    return weight


def _parse_signals(value: Any) -> dict[str, float]:
    if not isinstance(value, dict):
        raise InputError("write an object with a number for each signal")
    return {name: _parse_finite_number(number) for name, number in value.items()}


def _parse_finite_number(value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError("write a finite number")
