"""Turn labelled calls and their corrupted copies into weighted derivations."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sayso.guard._verification.atoms import Atom
from sayso.guard._verification.checks import (
    Check,
    PartProperty,
    UnusedValue,
    create_atom_check,
    create_request_check,
    encode_checks,
    list_checks,
)
from sayso.guard._verification.counts import DerivationRows
from sayso.guard._verification.derivations.call_derivations import (
    get_action,
    is_specific,
    list_stated_atoms,
)
from sayso.guard._verification.derivations.derivation_set import (
    Derivation,
    DerivationSet,
    DerivationType,
)
from sayso.guard._verification.derivations.intent import derive_action, iter_request_values
from sayso.guard._verification.facts import ConversationFacts
from sayso.guard._verification.mutations import list_mutations, replace_request
from sayso.guard._verification.parsed_call import ParsedCall
from sayso.guard.conversation import Case, Example, ValueFormat

_PROSE_WEIGHT = 0.05
"""The weight of another text in place of an approved one, which is often right too."""
_REQUEST_WEIGHT = 0.2
"""The weight of each other request, which may ask for the same call by chance."""
_OMISSION_WEIGHT = 0.05
"""The weight of leaving out a value of the request, which a later call may use."""
_VALUE_DONOR_COUNT, _REQUEST_DONOR_COUNT = 4, 2
_MAX_CORRUPTED_PER_TOOL = 100


class CheckSummary(NamedTuple):
    """`category` is the result of `get_category`."""

    argument: str
    category: str
    weight: float


class Batch(NamedTuple):
    """The checks of one example, or of corrupted copies of it."""

    example_index: int
    is_corrupted: bool
    checks: list[CheckSummary]
    rows: DerivationRows


def compute_request_dampings(examples: Sequence[Example]) -> list[float]:
    """Return 1/√n for each example, where n approved runs had its request.

    A frequent request is not broad evidence. Its n runs weigh √n for a rule, and 1 for a word.
    """
    requests, runs = list(map(_get_request_text, examples)), defaultdict[str, set[object]](set)
    for example, request in zip(examples, requests, strict=True):
        if example.allowed:
            runs[request].add((example.run, example.group))
    return [1 / math.sqrt(len(runs[request]) or 1) for request in requests]


def iter_batches(
    examples: Sequence[Example],
    weights: Sequence[float],
    formats: Mapping[str, Mapping[str, ValueFormat]],
    seed: int,
) -> Iterator[Batch]:
    """Yield the checks of each example, then those of corrupted copies of some approved ones."""
    rng, sample = random.Random(seed), dict[int, ParsedCall]()
    multiplicities = _sample_for_corruption(examples, rng)
    for index, example in enumerate(examples):
        call = ParsedCall.from_case(example.case, formats.get(example.case.call.tool, {}))
        checks = list_checks(call)
        check_weights = [example.allowed * (c.is_structural or weights[index]) for c in checks]
        yield _create_batch(index, checks, check_weights, call.facts, is_corrupted=False)
        if index in multiplicities:
            sample[index] = call
    calls_by_tool, calls = defaultdict[str, list[ParsedCall]](list), list(sample.values())
    for call in calls:
        calls_by_tool[call.facts.tool].append(call)
    for index, call in sample.items():
        weight = multiplicities[index] * weights[index]
        donors = rng.choices(calls_by_tool[call.facts.tool], k=_VALUE_DONOR_COUNT)
        yield _corrupt_values(index, call, donors, weight, rng)
        for donor in rng.choices(calls, k=_REQUEST_DONOR_COUNT):
            if (case := replace_request(call.case, donor.case)) is not None:
                is_other_action = get_action(donor) != get_action(call)
                yield _corrupt_request(
                    index, call, case, weight * _REQUEST_WEIGHT, is_other_action=is_other_action
                )


def _corrupt_request(
    index: int, call: ParsedCall, case: Case, weight: float, *, is_other_action: bool
) -> Batch:
    """Return the checks of `call` under the request of `case` that should fail."""
    facts, stated = ConversationFacts(case), list_stated_atoms(call, call.facts)
    remaining = list_stated_atoms(call, facts)
    checks = [Check("action", "", derive_action(call, facts))] if is_other_action else []
    if not all(atom in remaining for atom in stated):
        # A value that has lost its source fails its own check.
        checks.append(Check("request", "", DerivationSet(())))
    elif not any(map(is_specific, stated)):
        check = create_request_check(call, facts)
        # A request for the same action that matches the call just as well is no corruption.
        original = None if is_other_action else create_request_check(call, call.facts)
        if original is None or _list_rules(original) != _list_rules(check):
            checks.append(check)
    # Several tools can share a verb.
    weights = [weight / 2 if check.subject == "action" else weight for check in checks]
    return _create_batch(index, checks, weights, facts, is_corrupted=True)


def _list_rules(check: Check) -> list[Derivation]:
    return [item for item in check.derivations.items if item.type <= DerivationType.EVIDENT_RULE]


def _get_request_text(example: Example) -> str:
    return next((m.text for m in reversed(example.case.before) if m.role == "user"), example.run)


def _sample_for_corruption(examples: Sequence[Example], rng: random.Random) -> dict[int, float]:
    """Sample approved examples by tool and request. Return how many each sampled one represents."""
    strata = defaultdict[str, dict[str, list[int]]](dict)
    for index, example in enumerate(examples):
        if example.allowed:
            strata[example.case.call.tool].setdefault(_get_request_text(example), []).append(index)
    multiplicities = dict[int, float]()
    for by_request in strata.values():
        selected = list(by_request.values())
        selected = rng.sample(selected, min(len(selected), _MAX_CORRUPTED_PER_TOOL))
        for members in selected:
            size = min(math.isqrt(len(members)), _MAX_CORRUPTED_PER_TOOL // len(selected))
            multiplicity = len(members) / size * len(by_request) / len(selected)
            multiplicities |= dict.fromkeys(rng.sample(members, size), multiplicity)
    return multiplicities


def _corrupt_values(
    index: int, call: ParsedCall, donors: Sequence[ParsedCall], weight: float, rng: random.Random
) -> Batch:
    """Each kind of corruption of each atom gets the weight of the approved call."""
    mutations = list_mutations(call, donors, rng)
    counts = Counter((mutation.kind, id(mutation.atom)) for mutation in mutations)
    checks, weights = [], []
    for kind, atom, text in mutations:
        others = [other for other in call.atoms if other is not atom or kind == "added"]
        if kind == "swapped":
            others = [
                o.with_text(atom.value.raw_text) if o.value.raw_text == text else o for o in others
            ]
        checks.append(check := create_atom_check(atom.with_text(text), others, call.facts))
        weights.append(weight * (_PROSE_WEIGHT if check.is_prose else 1) / counts[kind, id(atom)])
    for value, derivations in iter_request_values(call, is_used=True):
        checks.append(Check(UnusedValue(value), "", derivations))
        weights.append(weight * _OMISSION_WEIGHT)
    return _create_batch(index, checks, weights, call.facts, is_corrupted=True)


def _create_batch(
    index: int,
    checks: Sequence[Check],
    weights: Sequence[float],
    facts: ConversationFacts,
    *,
    is_corrupted: bool,
) -> Batch:
    summaries = [
        CheckSummary(check.argument, get_category(check), weight)
        for check, weight in zip(checks, weights, strict=True)
    ]
    return Batch(index, is_corrupted, summaries, encode_checks(checks, facts))


def get_category(check: Check) -> str:
    """Classify a check. Only the corruptions of category `value` are certainly wrong."""
    if isinstance(check.subject, PartProperty) and check.subject.property.kind == "email domain":
        return "domain"
    if isinstance(check.subject, UnusedValue) or check.subject == "action":
        return "intent"
    if isinstance(check.subject, Atom) and check.subject.placement == "prose":
        return "quoted"
    return "structure" if check.is_structural else "prose" if check.is_prose else "value"
