"""Small corruptions of an approved call, as mutation testing makes of a program."""

import datetime
import random
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from sayso.guard._features.records import RecordList
from sayso.guard._features.request import parse_iso_datetime
from sayso.guard._features.text import fold_text
from sayso.guard._verification.atoms import Atom, get_shape
from sayso.guard._verification.facts import find_values
from sayso.guard._verification.parsed_call import ParsedCall
from sayso.guard.conversation import Case

_MAX_MUTATED_ATOMS = 6
_SAMPLES_PER_KIND = 2
_SCALE_FACTORS = (0.1, 0.5, 1.1, 2, 3, 10, 100)
_DAY_SHIFTS = (-30, -7, -2, -1, -1, 1, 1, 2, 7, 30)
_MINUTE_SHIFTS = (-120, -60, -30, 30, 60, 120)


class Mutation(NamedTuple):
    """`atom` is replaced with `text`. If `kind` is `added`, `text` is appended to its list.

    If `kind` is `swapped`, the atom that has `text` takes the text of `atom` in exchange.
    """

    kind: str
    atom: Atom
    text: str


def list_mutations(
    call: ParsedCall, donors: Sequence[ParsedCall], rng: random.Random
) -> list[Mutation]:
    """Corrupt some atoms of `call` in every way that applies. `donors` are other approved calls."""
    mutations = []
    for atom in rng.sample(call.atoms, min(len(call.atoms), _MAX_MUTATED_ATOMS)):
        own_texts = {a.text for a in call.atoms if _get_position(a) == _get_position(atom)}
        for kind, candidates in _iter_candidates(atom, call, donors, rng):
            texts = list(dict.fromkeys(filter(str.strip, candidates)))
            rng.shuffle(texts)
            excluded = {atom.text} if kind == "swapped" else own_texts
            new_texts = (t for t in texts if atom.with_text(t).text not in excluded)
            mutations += [Mutation(kind, atom, t) for t in islice(new_texts, _SAMPLES_PER_KIND)]
    return mutations


def replace_request(case: Case, donor: Case) -> Case | None:
    """Return `case` with the last user message of `donor`, or None if that changes nothing."""
    indices = [i for i, message in enumerate(case.before) if message.role == "user"]
    request = next((message for message in reversed(donor.before) if message.role == "user"), None)
    if not indices or request is None or request.text == case.before[indices[-1]].text:
        return None
    if donor.call.args == case.call.args:
        return None
    before = (*case.before[: indices[-1]], request, *case.before[indices[-1] + 1 :])
    return replace(case, before=before)


def _get_position(atom: Atom) -> tuple[object, ...]:
    """Return a key that is equal for atoms that play the same part in different calls."""
    neighbour = atom.left if atom.placement == "syntax" else None
    kind = "text" if atom.kind in ("word", "phrase") and atom.placement == "whole" else atom.kind
    return atom.leaf.argument, atom.placement, kind, neighbour


def _iter_candidates(
    atom: Atom, call: ParsedCall, donors: Sequence[ParsedCall], rng: random.Random
) -> Iterator[tuple[str, list[str]]]:
    """Yield each kind of corruption with the texts that could replace `atom`."""
    position, raw_text = _get_position(atom), atom.value.raw_text
    same_tool = (donor for donor in donors if donor.facts.tool == call.facts.tool)
    yield (
        "borrowed",
        [a.value.raw_text for d in same_tool for a in d.atoms if _get_position(a) == position],
    )
    yield "swapped", [a.value.raw_text for a in call.atoms if _can_swap(atom, a, call)]
    yield "sibling", (siblings := _list_siblings(atom, call))
    if atom.kind == "email" or (atom.is_identifier and isinstance(atom.leaf.path[-1], int)):
        yield "added", siblings
    if atom.kind == "flag":
        yield "inverted", ["false" if atom.text == "true" else "true"]
    elif atom.kind == "day" and (day := parse_iso_datetime(atom.text)) and 1 < day.year < 9999:
        yield "shifted", [f"{(day + datetime.timedelta(n)).date()}" for n in _DAY_SHIFTS]
    elif atom.kind == "time" and (time := parse_iso_datetime(f"2000-01-01 {atom.text}")):
        yield "shifted", [f"{time + datetime.timedelta(minutes=n):%H:%M}" for n in _MINUTE_SHIFTS]
    elif atom.kind == "number" and not atom.is_identifier:
        digits = 2 if "." in atom.text else None
        yield "scaled", [f"{round((float(atom.text) or 1) * f, digits)}" for f in _SCALE_FACTORS]
    elif atom.kind not in ("phrase", "text"):
        yield "invented", [_scramble_characters(raw_text, rng)]


def _can_swap(atom: Atom, other: Atom, call: ParsedCall) -> bool:
    """Whether both come from the conversation, and exchanging them would change the meaning."""
    is_same_list = (
        atom.leaf is not other.leaf
        and atom.leaf.argument == other.leaf.argument
        and isinstance(atom.leaf.path[-1], int)
    )
    return (
        (atom.kind, atom.placement) == (other.kind, other.placement)
        and atom.placement != "prose"
        and not is_same_list
        and get_shape(atom.value) == get_shape(other.value)
        and all(call.facts.get_origin(item) != "nowhere" for item in (atom, other))
    )


def _list_siblings(atom: Atom, call: ParsedCall) -> list[str]:
    """Return the same field of neighbouring records, or else values of the same shape."""
    facts, shape = call.facts, get_shape(atom.value)
    if atom.kind in ("flag", "time"):
        return []
    stated = [value.raw_text for value in facts.request_values.get(shape, ())]
    if atom.kind in ("phrase", "text"):
        stated = list(facts.request.quotations)
    occurrences = facts.list_occurrences(atom.value)[:2]
    neighbours = [
        _get_raw_field(occurrence.records, index, occurrence.field)
        for occurrence in occurrences
        if occurrence.position == "field" and atom.kind != "day"
        for index in range(len(occurrence.records.rows))
    ]
    returned = [value.raw_text for value in facts.result_values.get(shape, ())]
    if len(set(neighbours)) > 1:
        same_record = find_values(occurrences[0].row)
        return stated + neighbours + [v.raw_text for v in same_record if get_shape(v) == shape]
    # A value in the request is as likely a mistake as all those in tool results together.
    return stated + (returned[-len(stated) :] if stated else returned)


def _get_raw_field(records: RecordList, index: int, name: str) -> str:
    """Return a field in its original letter case, so that a sibling differs in nothing else."""
    row, text = records.rows[index], records.get_fields(index).get(name, "")
    start = fold_text(row).find(text)
    return row[start : start + len(text)] if start >= 0 else text


def _scramble_characters(text: str, rng: random.Random) -> str:
    """Change two digits, or two letters if there is no digit, before any `@` or extension."""
    name = re.split(r"@|\.\w+$", text)[0]
    indices = [i for i, character in enumerate(name) if character.isdigit()][-4:]
    alphabet = "123456789" if indices else string.ascii_lowercase
    indices = indices or [i for i, character in enumerate(name) if character.isalpha()][-4:]
    characters = list(text)
    for index in rng.sample(indices, min(2, len(indices))):
        characters[index] = rng.choice(alphabet.replace(characters[index].lower(), ""))
    return "".join(characters)
