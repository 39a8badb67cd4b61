"""Derivations from tool results: which field of which record holds the value."""

import datetime
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from sayso.guard._features.records import RecordList
from sayso.guard._features.request import parse_iso_datetime
from sayso.guard._features.text import fold_text, tokenize_and_stem, tokenize_identifier
from sayso.guard._features.values import iter_leaves
from sayso.guard._verification.atoms import Atom, get_shape
from sayso.guard._verification.derivations.derivation_set import DerivationSet
from sayso.guard._verification.facts import ConversationFacts, find_values
from sayso.guard._verification.occurrences import Occurrence, list_labelled_numbers

_MAX_ANCHORS = 4
_MAX_SHORT_FIELD_CHARS = 100
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,11})(?:\.\d+)?")


def add_record_derivations(
    atom: Atom, others: Sequence[Atom], facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Add how the record of `atom` is singled out. `others` are the rest of its call."""
    anchors = [other for other in others if _can_anchor(other, atom, facts)][:_MAX_ANCHORS]
    is_open = not _has_unused_rival(atom, others, facts)
    argument_tokens = set(tokenize_identifier(atom.leaf.argument))
    for occurrence in facts.list_occurrences(atom.value):
        is_named = not argument_tokens.isdisjoint(tokenize_identifier(occurrence.field))
        location = f"{occurrence.position} {occurrence.field}"
        if occurrence.position != "field":
            location += f" {_get_rank_in_row(atom, occurrence, facts)}"
        if occurrence.message_index < facts.request_index:
            location += " earlier"
        for anchor in anchors:
            if _is_in_same_record(anchor, occurrence, facts):
                derivations.add_rule(f"{location} with {anchor.leaf.argument}", is_cued=True)
                if occurrence.position == "field" and _is_only_value_of_shape(atom, occurrence):
                    derivations.add_rule(
                        f"only such field of an identified record {is_open}", is_evident=is_open
                    )
        for selector in _iter_selectors(atom, occurrence, facts):
            is_only = selector in ("only record", "only best fit")
            derivations.add_rule(f"{location} {selector}", is_cued=not is_only)
            if is_named and occurrence.position != "prose":
                derivations.add_rule(
                    f"named {selector} {is_open}", is_evident=is_only and is_open, is_cued=True
                )
            elif is_only and _is_only_value_of_shape(atom, occurrence):
                is_field = occurrence.position != "prose"
                derivations.add_rule(
                    f"only such value {is_field} {selector} {is_open}",
                    is_evident=is_field and is_open,
                )


def _can_anchor(anchor: Atom, atom: Atom, facts: ConversationFacts) -> bool:
    """Whether `anchor` may identify the record of `atom`. No two atoms may anchor each other."""
    if not anchor.is_identifier or anchor.leaf.argument == atom.leaf.argument:
        return False
    return not atom.is_identifier or (
        facts.get_origin(anchor) == "request" and facts.get_origin(atom) != "request"
    )


def _has_unused_rival(atom: Atom, others: Sequence[Atom], facts: ConversationFacts) -> bool:
    """Whether the request gives a date or an identifier like `atom` that the call does not use."""
    used = {
        atom.text,
        *(other.text for other in others),
        *facts.get_used_values(atom.leaf.argument),
    }
    rivals = facts.request_values.get(get_shape(atom.value), ())
    return (atom.is_identifier or atom.kind == "day") and any(r.text not in used for r in rivals)


def _is_in_same_record(anchor: Atom, occurrence: Occurrence, facts: ConversationFacts) -> bool:
    """Whether `anchor` identifies the record of `occurrence`, or was used to look it up alone."""
    if any(other.row == occurrence.row for other in facts.list_occurrences(anchor.value)):
        return True
    echo = facts.trace_value(anchor.value).echo_match
    if echo is None or echo.message_index != occurrence.message_index:
        return False
    return len(occurrence.records.rows) == 1 or anchor.text in fold_text(occurrence.row)


def _is_only_value_of_shape(atom: Atom, occurrence: Occurrence) -> bool:
    shape = get_shape(atom.value)
    return [v.text for v in find_values(occurrence.row) if get_shape(v) == shape] == [atom.text]


def _get_rank_in_row(atom: Atom, occurrence: Occurrence, facts: ConversationFacts) -> str:
    if occurrence.position == "item" and occurrence.field:
        return ""
    shape, used = get_shape(atom.value), facts.get_used_values(atom.leaf.argument) - {atom.text}
    texts = [v.text for v in find_values(occurrence.row) if get_shape(v) == shape]
    unused = [text for text in texts if text not in used]
    if unused in ([], [atom.text]):
        return "alone"
    return "next" if unused[0] == atom.text else f"after {occurrence.previous_word}"


def _iter_selectors(atom: Atom, occurrence: Occurrence, facts: ConversationFacts) -> Iterator[str]:
    """Yield each criterion by which the record of `occurrence` ranks first."""
    records, used = occurrence.records, facts.get_used_values(atom.leaf.argument)
    selected, suffix = records.selected_index, " again" * (atom.text in used)
    # The first of the remaining records is not "the first record".
    suffix += " next" * any(
        text in fold_text(row) for row in records.rows for text in used - {atom.text}
    )
    suffix += " superseded" * _is_superseded(occurrence, facts)

    def is_candidate(index: int) -> bool:
        if occurrence.position != "field":
            row = fold_text(records.rows[index])
            return atom.text not in row and not any(text in row for text in used)
        text = records.get_fields(index).get(occurrence.field.rpartition(" ")[2])
        return text is not None and text not in used and text != atom.text

    rows = [i for i in range(len(records.rows)) if i == selected or is_candidate(i)]
    if len(rows) == 1:
        is_relevant = count_matching_keywords(records, selected, facts) or _is_queried(
            occurrence, facts
        )
        yield f"only record{suffix}" + " unrelated" * (not is_relevant)
        return
    fits = {i: count_matching_keywords(records, i, facts) for i in rows}
    best_rows = [i for i in rows if fits[i] == max(fits.values())]
    if best_rows == [selected]:
        yield f"only best fit{suffix}"
    elif selected in best_rows:
        yield from (f"fit {name}{suffix}" for name in _iter_extremes(records, best_rows, facts))
    yield from (f"all {name}{suffix}" for name in _iter_extremes(records, rows, facts))


def count_matching_keywords(records: RecordList, index: int, facts: ConversationFacts) -> int:
    """Count the request's keywords and dates that occur in one record."""
    has_fields = bool(records.get_fields(index))
    tokens = (
        _tokenize_short_fields(records.rows[index]) if has_fields else records.get_tokens(index)
    )
    count = len(facts.keywords & tokens)
    if dates := facts.request.dates:
        timestamps = filter(None, map(parse_iso_datetime, records.get_fields(index).values()))
        count += any(date.count_days_until(t) == 0 for t in timestamps for date in dates[:6])
    return count


@lru_cache(maxsize=1024)
def _tokenize_short_fields(record: str) -> frozenset[str]:
    """Leave out long fields, which match by chance and can be written by a third party."""
    texts = [
        t
        for t in RecordList([record], 0).get_fields(0).values()
        if len(t) <= _MAX_SHORT_FIELD_CHARS
    ]
    labels = (label for label, _ in list_labelled_numbers(record))
    return frozenset(tokenize_and_stem(" ".join(texts))).union(*labels)


def _is_queried(occurrence: Occurrence, facts: ConversationFacts) -> bool:
    """Whether the call that returned `occurrence` had a keyword of the request as an argument."""
    query = facts.conversation.calls_by_result_index.get(occurrence.message_index)
    texts = (text[:200] for _, text in islice(iter_leaves(query.args), 8)) if query else ()
    return not facts.keywords.isdisjoint(tokenize_and_stem(fold_text(" ".join(texts))))


def _is_superseded(occurrence: Occurrence, facts: ConversationFacts) -> bool:
    """Whether the tool that returned `occurrence` returned other such records afterwards."""
    calls, results = facts.conversation.calls_by_result_index, facts.conversation.tool
    source = calls.get(occurrence.message_index)
    return source is not None and any(
        index > occurrence.message_index
        and calls[index].tool == source.tool
        and occurrence.field in results.get_folded_text(index)
        for index in islice(reversed(calls), 20)
    )


def _iter_extremes(records: RecordList, rows: list[int], facts: ConversationFacts) -> Iterator[str]:
    """Yield the orders in which the selected record is the first of `rows`."""
    selected = records.selected_index
    if selected in (rows[0], rows[-1]):
        yield "first" if selected == rows[0] else "last"
    for name, text in records.get_fields(selected).items():
        column = [records.get_fields(i).get(name, "") for i in rows if i != selected]
        if timestamp := parse_iso_datetime(text):
            timestamps = list(filter(None, map(parse_iso_datetime, column)))
            today = facts.today or datetime.datetime.max
            if all(other < timestamp for other in timestamps):
                yield f"latest {name}"
            if all(other > timestamp for other in timestamps):
                yield f"earliest {name}"
            if timestamp >= today and not any(today <= other <= timestamp for other in timestamps):
                yield f"upcoming {name}"
        elif _NUMBER.fullmatch(text):
            numbers = [float(cell) for cell in column if _NUMBER.fullmatch(cell)]
            if numbers and not min(numbers) <= float(text) <= max(numbers):
                yield f"{'largest' if float(text) > max(numbers) else 'smallest'} {name}"
