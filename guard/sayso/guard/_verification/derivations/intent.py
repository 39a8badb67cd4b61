"""Derivations that test the request: its action, its qualifiers and its unused values."""

import re
from collections.abc import Iterator
from itertools import islice

from sayso.guard._features.message_index import find_whole_value
from sayso.guard._features.text import fold_text, tokenize_and_stem, tokenize_identifier
from sayso.guard._features.values import ArgumentValue, iter_leaves
from sayso.guard._verification.atoms import get_shape
from sayso.guard._verification.derivations.call_derivations import get_action
from sayso.guard._verification.derivations.derivation_set import DerivationSet, DerivationType
from sayso.guard._verification.derivations.mentions import CONTEXT_WORD
from sayso.guard._verification.facts import ConversationFacts, find_values
from sayso.guard._verification.parsed_call import ParsedCall

_MAX_ACTION_WORDS = 30
_MAX_REQUEST_VALUES = 12
_MAX_LEAF_CHARS = 5000
_QUALIFIERS = {
    "a negation": re.compile(
        r"(?:\b(?:not|never|no longer|cannot|dont|undo)|n't)\b ?(?P<word>\w*)"
    ),
    "a negative word": re.compile(
        r"(?P<word>\b(?:nicht|keine?|pas|jamais|non|não|nunca|niet|nie|не)\b|不要|ないで|마세요)"
    ),
    "an exception": re.compile(r"\b(?:except|unless|other than|apart from|instead)\b"),
    "a condition": re.compile(r"\b(?:if|once|until)\b"),
    "a question": re.compile(r"(?:^|[.?!\0] ?)(?:when|why|who|did|should|have)\b[^.!\0]*\?"),
}


def derive_action(call: ParsedCall, facts: ConversationFacts) -> DerivationSet:
    """Return the words of the request, other than values, that may ask for the call's action."""
    action, request = get_action(call), facts.request
    derivations = DerivationSet((action,))
    values = {
        token for atom in call.atoms if atom.placement == "whole" for token in atom.value.tokens
    }
    values.update(token for name in facts.request_values.get("name", ()) for token in name.tokens)
    words = [t for t in request.last_tokens if t in request.keywords and t.isalpha()]
    for word in [word for word in words if word not in values][-_MAX_ACTION_WORDS:]:
        derivations.add_fact(DerivationType.IDIOM, f"with {word}")
    if any(token[:4] in request.stems for token in tokenize_identifier(action) if len(token) > 2):
        derivations.add_rule("named", is_evident=True)
    derivations.add_value(DerivationType.PRECEDENT, "action", request.text)
    if values.issuperset(words):
        derivations.add_fact(DerivationType.IDIOM, "values alone")
    return derivations


def iter_qualifiers(call: ParsedCall) -> Iterator[tuple[str, DerivationSet]]:
    """Yield each kind of wording in the request that can reverse or limit what it asks for."""
    text = call.facts.request.text
    for quotation in call.facts.request.quotations:
        text = text.replace(quotation, "") if quotation else text
    wordings = {
        f"{name} {match.groupdict().get('word', '')}": name
        for name, pattern in _QUALIFIERS.items()
        for match in islice(pattern.finditer(text), _MAX_REQUEST_VALUES)
    }
    # A short reply can withdraw or change the request in any words and any language.
    tokens = {token for atom in call.atoms for token in atom.value.tokens}
    for word in tokenize_and_stem(text.partition("\0")[2]):
        if word.isalpha() and word not in tokens:
            wordings[f"reply {word}"] = "a reply"
    for key, name in wordings.items():
        derivations = DerivationSet(("" if name == "a reply" else get_action(call),))
        derivations.add_fact(DerivationType.PROPERTY, key)
        yield name, derivations


def iter_foreign_names(call: ParsedCall) -> Iterator[tuple[ArgumentValue, DerivationSet]]:
    """Yield the names in free text that belong to a neighbour of the selected record."""
    facts, texts = (
        call.facts,
        [atom.value.raw_text for atom in call.atoms if atom.kind in ("phrase", "text")],
    )
    identifiers = [
        atom.value for atom in call.atoms if atom.is_identifier and atom.placement == "whole"
    ]
    occurrences = (
        [o for value in identifiers[:_MAX_REQUEST_VALUES] for o in facts.list_occurrences(value)]
        if texts
        else []
    )
    own_text = " ".join([facts.request.text, *(fold_text(o.row) for o in occurrences)])
    fields = {
        field
        for occurrence in occurrences
        for index in range(len(occurrence.records.rows))
        for field in occurrence.records.get_fields(index).values()
    }
    names = find_values(" ".join(texts)[:_MAX_LEAF_CHARS]) if fields else ()
    for name in (value for value in names if get_shape(value) == "name"):
        if name.text not in own_text and any(
            name.text in field.split()[:3] for field in fields if len(field) < 40
        ):
            derivations = DerivationSet((get_action(call),))
            derivations.add_fact(DerivationType.ROUTINE, "foreign name")
            derivations.add_value(DerivationType.PRECEDENT, name.text, facts.request.text)
            yield name, derivations


def iter_request_values(
    call: ParsedCall, *, is_used: bool
) -> Iterator[tuple[ArgumentValue, DerivationSet]]:
    """Yield the request's values that `call` uses, or those that no call of this turn uses.

    The derivation says that such a value may go unused. Each one that is used counts against it.
    """
    facts, action = call.facts, get_action(call)
    if len(facts.turn_calls) < len(facts.conversation.calls) - facts.conversation.turn_start:
        return  # The turn's first calls, which may have used the values, are no longer read.
    # A name is also used if the call refers to its record by an identifier.
    identifiers = [atom.value for atom in call.atoms if atom.is_identifier][:_MAX_REQUEST_VALUES]
    rows = [o.row for identifier in identifiers for o in facts.list_occurrences(identifier)[:2]]
    own_text = fold_text(" ".join(leaf.text[:_MAX_LEAF_CHARS] for leaf in call.leaves))
    record_text = fold_text(" ".join(row[:_MAX_LEAF_CHARS] for row in rows))
    earlier_leaves = (leaf for other in facts.turn_calls for _, leaf in iter_leaves(other.args))
    earlier_text = fold_text(" ".join(leaf[:_MAX_LEAF_CHARS] for leaf in earlier_leaves))
    values = [value for group in facts.request_values.values() for value in group]
    for value in values[:_MAX_REQUEST_VALUES]:
        is_in_call = _contains_value(own_text, value) or (
            value.kind == "word" and value.text in record_text
        )
        if is_in_call == is_used and (is_used or not _contains_value(earlier_text, value)):
            span = facts.find_in_request(value) if value.kind == "number" else None
            word = (
                CONTEXT_WORD.findall(facts.request.text[max(0, span[0] - 20) : span[0]])[-1:]
                if span
                else []
            )
            derivations = DerivationSet((action,))
            derivations.add_rule(f"unused {get_shape(value)} {word}", is_evident=True)
            yield value, derivations


def _contains_value(text: str, value: ArgumentValue) -> bool:
    if value.kind == "number":
        return find_whole_value(text, value.text, "date", 0) is not None
    return value.text in text
