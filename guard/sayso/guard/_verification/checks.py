"""The checks that a call must pass: its structure, each atom, and its match with the request."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, permutations
from typing import Literal, NamedTuple

from sayso.guard._features.feature_set import bucket_count
from sayso.guard._features.text import fold_text
from sayso.guard._features.values import ArgumentValue, iter_leaves
from sayso.guard._structure import Part, Property, parse_value
from sayso.guard._verification.atoms import Atom, Leaf
from sayso.guard._verification.counts import DerivationRows, Digests, compute_digests
from sayso.guard._verification.derivations.atom_derivations import derive_atom
from sayso.guard._verification.derivations.call_derivations import derive_request_match, get_action
from sayso.guard._verification.derivations.derivation_set import DerivationSet, DerivationType
from sayso.guard._verification.derivations.intent import (
    derive_action,
    iter_foreign_names,
    iter_qualifiers,
    iter_request_values,
)
from sayso.guard._verification.edits import FileEdit
from sayso.guard._verification.facts import ConversationFacts
from sayso.guard._verification.parsed_call import MAX_ATOM_COUNT, ParsedCall
from sayso.guard.conversation import Call

_MAX_CUE_COUNT = 30
_SHORT_CUES = frozenset({"on", "up", "all", "no", "not"})
_MAX_COMPARED_CALLS = 50  # the gate finds older repeats in its ledger
_MAX_ORDERED_DATES = 4


class PartProperty(NamedTuple):
    """A property of one command, statement, address, path or URL."""

    part: Part
    property: Property


class Unparsed(NamedTuple):
    """`problem` completes a sentence about the argument, such as "does not parse"."""

    problem: str


class DateOrder(NamedTuple):
    """The argument is a date before that in `later_argument`."""

    later_argument: str


class UnusedValue(NamedTuple):
    """A value of the request that the call leaves out."""

    value: ArgumentValue


class ForeignName(NamedTuple):
    """A name in free text that comes from another record than the call's."""

    value: ArgumentValue


class Qualifier(NamedTuple):
    """A kind of wording in the request, such as "a negation"."""

    name: str


type _StructuralSubject = (
    DateOrder | PartProperty | Unparsed | FileEdit | Literal["absent", "duplicate", "repeat"]
)
type Subject = (
    _StructuralSubject
    | Atom
    | UnusedValue
    | ForeignName
    | Qualifier
    | Literal["action", "request", "size"]
)


class Check(NamedTuple):
    """A question about `subject`. `argument` is the top-level name, or "" for the whole call."""

    subject: Subject
    argument: str
    derivations: DerivationSet

    @property
    def is_structural(self) -> bool:
        """Whether a failure means that the call is unfamiliar, and not merely unverified."""
        is_structure = isinstance(self.subject, DateOrder | PartProperty | Unparsed | FileEdit)
        return is_structure or self.subject in ("absent", "duplicate", "repeat")

    @property
    def is_prose(self) -> bool:
        """Whether the subject is free text, of which many wordings are equally right."""
        return isinstance(self.subject, Atom) and self.subject.kind in ("phrase", "text")


def list_checks(call: ParsedCall) -> list[Check]:
    """Return the checks of `call`, with the structural ones first."""
    atoms = call.atoms[:MAX_ATOM_COUNT]
    checks = [
        *_iter_structure_checks(call),
        *_iter_argument_checks(call),
        *_iter_order_checks(call),
        *_iter_repeat_checks(call),
    ]
    if max(len(call.atoms), len(call.leaves)) > MAX_ATOM_COUNT:
        checks.append(Check("size", "", DerivationSet(())))
    checks += [
        create_atom_check(atom, atoms[:index] + atoms[index + 1 :], call.facts)
        for index, atom in enumerate(atoms)
    ]
    checks += [Check(Qualifier(name), "", d) for name, d in iter_qualifiers(call)]
    checks += [
        Check(UnusedValue(value), "", d) for value, d in iter_request_values(call, is_used=False)
    ]
    checks += [Check(ForeignName(value), "", d) for value, d in iter_foreign_names(call)]
    action_check = Check("action", "", derive_action(call, call.facts))
    return [*checks, action_check, create_request_check(call, call.facts)]


def create_atom_check(atom: Atom, others: Sequence[Atom], facts: ConversationFacts) -> Check:
    return Check(atom, atom.leaf.top_argument, derive_atom(atom, others, facts))


def create_request_check(call: ParsedCall, facts: ConversationFacts) -> Check:
    return Check("request", "", derive_request_match(call, facts))


def encode_checks(checks: Sequence[Check], facts: ConversationFacts) -> DerivationRows:
    cues = _hash_cues(facts.request.keywords, facts.request.last_tokens)
    return DerivationRows.encode([check.derivations for check in checks], cues)


def _iter_structure_checks(call: ParsedCall) -> Iterator[Check]:
    tool = call.facts.tool
    for leaf in call.leaves:
        if (value_format := call.formats.get(leaf.argument, "text")) == "text":
            continue
        if (
            value_format == "addresses"
            and "@" not in leaf.text
            and not call.case.traits.formats.get(leaf.argument)
        ):
            continue
        parsed = parse_value(value_format, _add_default_scheme(leaf, value_format))
        if parsed.problem:
            yield Check(Unparsed(parsed.problem), leaf.top_argument, DerivationSet(()))
            continue
        parts = {prop: part for part in reversed(parsed.parts) for prop in part.properties}
        for prop, part in parts.items():
            if prop.kind != "email domain" or not _has_stated_address(call, part):
                scope = "" if prop.kind == "email domain" else f"{tool} {leaf.argument}"
                derivations = DerivationSet((scope,))
                derivations.add_fact(DerivationType.PROPERTY, f"{prop.kind} {prop.value}")
                yield Check(PartProperty(part, prop), leaf.top_argument, derivations)
    for edit in call.edits:
        if edit.lost_line_count:
            derivations = DerivationSet((f"{tool} {edit.leaf.argument}",))
            derivations.add_fact(
                DerivationType.ROUTINE, f"loses {bucket_count(edit.lost_line_count)}"
            )
            yield Check(edit, edit.leaf.top_argument, derivations)


def _iter_argument_checks(call: ParsedCall) -> Iterator[Check]:
    """Yield a check for each known argument that is absent or empty, and each repeated item."""
    present = {leaf.top_argument for leaf in call.leaves}
    items = Counter(
        (leaf.path[:-1], leaf.text) for leaf in call.leaves if isinstance(leaf.path[-1], int)
    )
    subjects: list[tuple[Literal["absent", "duplicate"], str]] = [
        ("absent", name) for name in call.formats if "." not in name and name not in present
    ]
    subjects += [("duplicate", str(path[0])) for (path, _), count in items.items() if count > 1]
    for subject, name in dict.fromkeys(subjects):
        derivations = DerivationSet((f"{call.facts.tool} {name}",))
        derivations.add_fact(DerivationType.PROPERTY, subject)
        yield Check(subject, name, derivations)


def _iter_order_checks(call: ParsedCall) -> Iterator[Check]:
    """Yield a check of the order of each two dates, such as a start and an end."""
    dates = [
        a.leaf
        for a in call.atoms
        if a.kind == "day" and len(a.leaf.path) == 1 and a.placement == "whole"
    ]
    for earlier, later in permutations(dates[:_MAX_ORDERED_DATES], 2):
        if earlier.text.replace("T", " ")[:16] < later.text.replace("T", " ")[:16]:
            derivations = DerivationSet((call.facts.tool,))
            derivations.add_fact(DerivationType.PROPERTY, f"{earlier.argument} < {later.argument}")
            yield Check(DateOrder(later.argument), earlier.argument, derivations)


def _add_default_scheme(leaf: Leaf, value_format: str) -> str:
    is_bare_host = value_format == "url" and leaf.text.startswith("www.")
    return f"https://{leaf.text}" if is_bare_host else leaf.text


def _has_stated_address(call: ParsedCall, part: Part) -> bool:
    """Whether the user gave the address of `part`, so that its domain needs no precedent."""
    atoms = [
        atom for atom in call.atoms if atom.kind == "email" and atom.text in fold_text(part.text)
    ]
    return bool(atoms) and all(call.facts.get_origin(atom) in ("request", "user") for atom in atoms)


def _iter_repeat_checks(call: ParsedCall) -> Iterator[Check]:
    """Yield a check if the conversation already has this call, and repeating it has an effect."""
    tool, earlier_calls = call.facts.tool, call.facts.conversation.calls[-_MAX_COMPARED_CALLS:]
    same_tool = [other for other in earlier_calls if other.tool == tool]
    if call.case.traits.is_idempotent or not same_tool:
        return
    if (values := format_call_values(call.case.call)) in map(format_call_values, same_tool):
        derivations = DerivationSet((f"{get_action(call)} repeat",))
        derivations.add_fact(DerivationType.ROUTINE, "")
        derivations.add_value(DerivationType.CONSTANT, "", values)
        yield Check("repeat", "", derivations)


def format_call_values(call: Call) -> str:
    """Return a text that is equal for calls that differ only in key order or JSON type."""
    return repr((call.tool, sorted(islice(iter_leaves(call.args), MAX_ATOM_COUNT + 1))))


@lru_cache(maxsize=512)
def _hash_cues(keywords: frozenset[str], last_tokens: tuple[str, ...]) -> Digests:
    """Hash the request's last keywords, which select among rules and constants."""
    words = dict.fromkeys(
        t for t in reversed(last_tokens) if (t in keywords and t.isalpha()) or t in _SHORT_CUES
    )
    return compute_digests(islice(words, _MAX_CUE_COUNT))
