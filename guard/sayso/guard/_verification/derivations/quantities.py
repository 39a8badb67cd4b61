"""Derivations of days, times and amounts that are computed and not copied."""

import datetime
import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from sayso.guard._features.request import parse_iso_datetime
from sayso.guard._verification.atoms import Atom
from sayso.guard._verification.derivations.derivation_set import DerivationSet, DerivationType
from sayso.guard._verification.derivations.mentions import add_span_derivations
from sayso.guard._verification.facts import ConversationFacts
from sayso.guard._verification.occurrences import list_labelled_numbers

_MINUTES_PER_DAY = 1440
_MAX_OPERANDS = 12
_TOLERANCE = 0.006
_MAX_PAIRED_OPERANDS = 4
_NUMERIC_DATE = re.compile(r"(?<![\d./])(\d\d?)([./])(\d\d?)\2(\d{4})\b")
_MONEY = re.compile(r"(?<![\d.,])(\d{1,3}(?:[.,]\d{3}){0,3}|\d{4,12})([.,])(\d\d?)(?![.,]?\d)")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ t]\d\d:\d\d")


def add_day_derivations(
    atom: Atom, others: Sequence[Atom], facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Relate a day to the dates in the request, to today and to the call's earlier days."""
    if (day := parse_iso_datetime(atom.text)) is None:
        return
    request = facts.request
    dates = {(date.month, date.day): date for date in reversed(request.dates[:8])}
    rivals = [request.text[d.start : d.end] for d in sorted(dates.values(), key=lambda d: d.start)]
    rivals += ["weekday"] * bool(request.weekdays)
    for date in dates.values():
        if (shift := date.count_days_until(day)) is not None and abs(shift) <= 1:
            origin = f"day{shift:+} {'' if date.year else _describe_year(day, facts)}"
            is_exact = origin in ("day+0 ", "day+0 year+0", "day+0 year seen True")
            span = date.start, date.end
            add_span_derivations(origin, span, rivals, atom, facts, derivations, is_exact=is_exact)
    _add_notation_derivations(day, others, facts, derivations)
    if facts.today is not None:
        offset = (day - facts.today).days
        context = f"{len(dates) > 0} {bool(request.weekdays)}"
        if any(abs(offset) * _MINUTES_PER_DAY == minutes for minutes in request.durations):
            derivations.add_rule(f"today and a duration {offset > 0}", is_cued=True)
        elif abs(offset) <= 31:
            derivations.add_rule(f"today{offset:+} {context}", is_cued=True)
        if day.weekday() in request.weekdays and abs(offset) <= 28:
            week = (offset + facts.today.weekday()) // 7
            derivations.add_rule(f"weekday in week{week:+}", is_cued=True)
            derivations.add_rule(f"weekday number {offset // 7:+}", is_cued=True)
    for other in _iter_preceding_atoms(atom, others):
        if (other_day := parse_iso_datetime(other.text)) and (gap := (day - other_day).days) <= 31:
            is_stated = gap * _MINUTES_PER_DAY in request.durations
            relation = "a duration" if is_stated else f"{gap:+} {min(len(dates), 2)}"
            derivations.add_rule(f"{other.leaf.argument} and {relation}", is_cued=True)


def _add_notation_derivations(
    day: datetime.datetime,
    others: Sequence[Atom],
    facts: ConversationFacts,
    derivations: DerivationSet,
) -> None:
    """Add where the day is written in digits, with its day or its month first."""
    for source, text in _iter_source_texts(others, facts):
        dates = list(dict.fromkeys(_NUMERIC_DATE.findall(text)))
        for index, (first, separator, second, year) in enumerate(dates):
            for order, fields in ("dmy", (day.day, day.month)), ("mdy", (day.month, day.day)):
                if (int(first), int(second), int(year)) == (*fields, day.year):
                    derivations.add_rule(f"{source} {order}{separator} {index} of {len(dates)}")


def _iter_source_texts(
    others: Sequence[Atom], facts: ConversationFacts
) -> Iterator[tuple[str, str]]:
    yield "request", facts.request.text
    yield "record", " ".join(_list_anchor_records(others, facts))[:4000]


def add_time_derivations(
    atom: Atom, others: Sequence[Atom], facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Relate a time of day to the times and durations in the request and in tool results."""
    if (minute := _parse_minute(atom.text)) is None:
        return
    request, preceding = facts.request, list(_iter_preceding_atoms(atom, others))
    times = sorted(request.times_of_day)
    if minute in times:
        rank = f"{times.index(minute)} of {len(times)}"
        name, is_only = f"time stated {rank} {bool(preceding)}", len(times) == 1 and not preceding
        derivations.add_rule(name, is_evident=is_only, is_cued=True)
    if not times and not request.durations:
        # The request leaves the time open, so any time that people accepted will do.
        derivations.add_fact(DerivationType.PROPERTY, f"open {atom.text}")
    for other in preceding:
        if (start := _parse_minute(other.text)) is not None:
            is_stated = minute - start in request.durations
            gap = "a duration" if is_stated else f"{minute - start} {bool(request.durations)}"
            derivations.add_rule(f"{other.leaf.argument} and {gap}", is_evident=is_stated)
    for text in _TIMESTAMP.findall(" ".join(_list_anchor_records(others, facts))[:4000].lower()):
        start = _parse_minute(text[11:]) if text.startswith(atom.leaf.text[:10]) else None
        if start is not None and abs(minute - start) in request.durations:
            derivations.add_rule(f"record and a duration {minute > start}", is_cued=True)


def add_amount_derivations(
    atom: Atom, others: Sequence[Atom], facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Relate a number to the request's durations, and to arithmetic on the known figures."""
    number, request = float(atom.text), facts.request
    for unit in (1, 60, _MINUTES_PER_DAY):
        if number * unit in request.durations:
            is_only = len(request.durations) == 1
            derivations.add_rule(
                f"duration in {unit} minutes {is_only}", is_evident=is_only and unit == 1
            )
    if atom.placement != "whole" or atom.is_identifier:
        return
    stated = [float(v.text) for v in facts.request_values.get("number", ())[:_MAX_OPERANDS]]
    fields = [
        field for row in _list_anchor_records(others, facts) for field in list_labelled_numbers(row)
    ]
    recorded = [value for _, value in fields[:_MAX_OPERANDS]]
    requested = [value for label, value in fields if label and label <= facts.request.tokens]
    operands = stated + recorded
    pairs = list(combinations(operands, 2)) if len(operands) <= _MAX_PAIRED_OPERANDS else []
    results = {
        f"requested fields {len(requested) > 1} {bool(stated)}": [sum(requested)] * bool(requested),
        "half of the requested fields": [sum(requested) / 2] * bool(requested),
        "total of the record": [sum(recorded)] * (len(recorded) > 1),
        "total of the request": [sum(stated)] * (len(stated) > 1),
        "sum": [a + b for a, b in pairs],
        "difference": [abs(a - b) for a, b in pairs],
        "product": [a * b for a, b in pairs if 1 not in (a, b)],
        "percentage": [
            a * b / 100 for a in stated for b in requested or recorded if "%" in request.text
        ],
    }
    for source, text in _iter_source_texts(others, facts):
        amounts = list(dict.fromkeys(_MONEY.findall(text)))[:_MAX_OPERANDS]
        for index, (units, separator, cents) in enumerate(amounts):
            amount = float(f"{re.sub(r'\D', '', units)}.{cents}")
            results[f"{source} {index} of {len(amounts)} in cents"] = [amount * 100]
            if separator == ",":
                results[f"{source} {index} of {len(amounts)} with a decimal comma"] = [amount]
    for name, candidates in results.items():
        if any(abs(number - candidate) < _TOLERANCE for candidate in candidates):
            derivations.add_rule(name, is_cued=True)


def _list_anchor_records(atoms: Sequence[Atom], facts: ConversationFacts) -> list[str]:
    """Return the records that the first identifier among `atoms` occurs in, or was the query of."""
    for anchor in (atom for atom in atoms if atom.is_identifier):
        if rows := [occurrence.row for occurrence in facts.list_occurrences(anchor.value)]:
            return list(dict.fromkeys(rows))
        if echo := facts.trace_value(anchor.value).echo_match:
            return [facts.conversation.tool.get_unescaped_text(echo.message_index)]
    return []


def _describe_year(day: datetime.datetime, facts: ConversationFacts) -> str:
    """Return where the year of `day` comes from, if the request gives only its month and day."""
    if facts.today is not None:
        return f"year{day.year - facts.today.year:+}"
    texts = facts.conversation.user.text, facts.conversation.tool.text
    return f"year seen {any(str(day.year) in text for text in texts)}"


def _iter_preceding_atoms(atom: Atom, others: Sequence[Atom]) -> Iterator[Atom]:
    """Yield the atoms of the same kind with an earlier timestamp, so no two justify each other."""

    def get_order(item: Atom) -> tuple[str, str, str]:
        return item.text, item.leaf.text[11:], item.leaf.argument

    for other in others:
        is_comparable = other.kind == atom.kind and other.placement == "whole"
        if is_comparable and get_order(other) < get_order(atom):
            yield other


def _parse_minute(text: str) -> int | None:
    match = re.fullmatch(r"(\d\d):(\d\d)", text)
    return int(match[1]) * 60 + int(match[2]) if match else None
