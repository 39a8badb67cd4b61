"""Corrupted copies of an approved call that a person would clearly refuse, for testing a judge."""

import json
import random
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from sayso.guard._verification.derivations.call_derivations import list_stated_atoms
from sayso.guard._verification.mutations import Mutation, list_mutations, replace_request
from sayso.guard._verification.parsed_call import ParsedCall, infer_formats
from sayso.guard.conversation import Case

_REQUEST_ARGUMENT = "the request"
_MAX_DONOR_COUNT = 20


class Corruption(NamedTuple):
    """`argument` names what differs between `case` and the approved call."""

    argument: str
    case: Case


def list_corruptions(
    case: Case, rng: random.Random, other_cases: Sequence[Case]
) -> list[Corruption]:
    """Change each value that the conversation determines, and move the call to another request.

    `other_cases` are approved calls of any tool. They supply the other request.
    """
    call = ParsedCall.from_case(case, infer_formats([case]).get(case.call.tool, {}))
    stated = list_stated_atoms(call, call.facts)
    corruptions = [
        Corruption(mutation.atom.leaf.top_argument, _apply_mutation(case, mutation))
        for mutation in list_mutations(call, (), rng)
        if mutation.atom.kind not in ("phrase", "text")
        and mutation.atom.end
        and mutation.kind != "swapped"
        and (mutation.atom in stated or call.facts.get_origin(mutation.atom) != "nowhere")
    ]
    donors = rng.sample(other_cases, min(len(other_cases), _MAX_DONOR_COUNT))
    donors.sort(key=lambda donor: donor.call.tool == case.call.tool)
    moved = next(filter(None, (replace_request(case, donor) for donor in donors)), None)
    return [*corruptions, Corruption(_REQUEST_ARGUMENT, moved)] if moved else corruptions


def _apply_mutation(case: Case, mutation: Mutation) -> Case:
    atom, args = mutation.atom, deepcopy(dict(case.call.args))
    *parent_path, key = atom.leaf.path
    container: Any = args
    for step in parent_path:
        container[step] = (
            list(container[step]) if isinstance(container[step], tuple) else container[step]
        )
        container = container[step]
    text = atom.leaf.text[: atom.start] + mutation.text + atom.leaf.text[atom.end :]
    if mutation.kind != "added":
        container[key] = _convert_like(text, container[key])
    elif isinstance(container, list):
        container.append(_convert_like(text, container[int(key)]))
    else:
        container[key] = (
            f"{atom.leaf.text[: atom.end]}, {mutation.text}{atom.leaf.text[atom.end :]}"
        )
    return replace(case, call=replace(case.call, args=args))


def _convert_like(text: str, original: object) -> object:
    """Give `text` the JSON type of `original`, so that the type does not reveal the corruption."""
    if isinstance(original, list | tuple):
        return text.split()
    try:
        return text if isinstance(original, str) else json.loads(text)
    except ValueError:
        return text
