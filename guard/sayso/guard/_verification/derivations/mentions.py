"""Derivations from what the user or the system prompt said."""

import re
from collections.abc import Sequence

from sayso.guard._features.feature_set import bucket_overlap
from sayso.guard._features.text import fold_text, tokenize_and_stem
from sayso.guard._verification.atoms import Atom, get_shape
from sayso.guard._verification.derivations.derivation_set import DerivationSet
from sayso.guard._verification.facts import ConversationFacts

CONTEXT_WORD = re.compile(r"[^\W\d_]+|[$€£%#=]")


def add_mention_derivations(
    atom: Atom, others: Sequence[Atom], facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Add where `atom` is mentioned, and what distinguishes it from values of the same shape."""
    trace, conversation = facts.trace_value(atom.value), facts.conversation
    if trace.system_match:
        prefix = conversation.system.get_surrounding_text(trace.system_match, 30)[0]
        derivations.add_rule(f"system after {CONTEXT_WORD.findall(prefix)[-1:]}")
    if span := facts.find_in_request(atom.value):
        rivals = [value.text for value in facts.request_values.get(get_shape(atom.value), ())]
        if atom.text in facts.request.quotations and not atom.is_identifier:
            word_count = len(atom.text.split())
            rivals = [text for text in facts.request.quotations if len(text.split()) == word_count]
        origin = "stated" if trace.user_match else "inflected"
        items = {other.text for other in others if other.leaf.argument == atom.leaf.argument}
        if atom.is_identifier and len(rivals) > 1 and items >= {*rivals} - {atom.text}:
            derivations.add_rule("all stated values", is_evident=True)
        if len(atom.leaf.path) > 2:
            _add_neighbour_derivations(atom, span, others, facts, derivations)
        add_span_derivations(origin, span, rivals, atom, facts, derivations)
    elif trace.user_match:
        derivations.add_rule(f"stated earlier {_count_earlier_uses(atom, facts)}")
    elif atom.kind in ("word", "phrase") and atom.placement == "whole":
        overlap = bucket_overlap(atom.value.tokens, facts.request.tokens)
        if overlap != "none":
            derivations.add_rule(f"words stated {overlap}", is_evident=overlap == "all")
    if atom.kind == "email" and trace.tool_matches:
        _add_owner_name_derivations(atom, facts, derivations)
    if atom.placement != "syntax" and _was_proposed_to_user(atom, facts):
        derivations.add_rule(f"proposed {trace.origin} {_count_earlier_uses(atom, facts)}")


def add_span_derivations(
    origin: str,
    span: tuple[int, int],
    rivals: Sequence[str],
    atom: Atom,
    facts: ConversationFacts,
    derivations: DerivationSet,
    *,
    is_exact: bool = True,
) -> None:
    """Add the position of a mention. `rivals` are the request's values of its shape, in order."""
    text, used = facts.request.text, facts.get_used_values(atom.leaf.argument)
    own_text = atom.text if atom.text in rivals else text[span[0] : span[1]]
    if all(rival == own_text for rival in rivals):
        derivations.add_rule(f"{origin} alone", is_evident=is_exact)
        if atom.placement == "prose":
            return
    before = CONTEXT_WORD.findall(text[max(0, span[0] - 40) : span[0]])[-2:]
    after = CONTEXT_WORD.findall(text[span[1] : span[1] + 30])[:1]
    is_addressee = atom.kind not in ("day", "number") and before[-1:] == ["to"]
    derivations.add_rule(
        f"{origin} after {before[-1:]}",
        is_evident=is_addressee and "from" not in atom.leaf.argument,
    )
    derivations.add_rule(f"{origin} after {before[:1]} and a word")
    derivations.add_rule(f"{origin} before {after}")
    label = tokenize_and_stem(
        " ".join(CONTEXT_WORD.findall(text[max(0, span[0] - 40) : span[0]])[-4:])
    )
    if not set(label).isdisjoint(tokenize_and_stem(atom.leaf.argument.lower())):
        derivations.add_rule(f"{origin} after the argument's name", is_evident=is_exact)
    unused = [rival for rival in rivals if rival == own_text or rival not in used]
    if own_text in unused and len(rivals) > 1:
        rank = f"{unused.index(own_text)} of {min(len(unused), 4)} {atom.text in used}"
        derivations.add_rule(
            f"{origin} {rank}", is_evident=is_exact and len(unused) == 1, is_cued=True
        )


def _add_neighbour_derivations(
    atom: Atom,
    span: tuple[int, int],
    others: Sequence[Atom],
    facts: ConversationFacts,
    derivations: DerivationSet,
) -> None:
    """Add that the request states another field of the same list item right beside `atom`."""
    for other in others:
        if other.leaf.path[:-1] == atom.leaf.path[:-1] and (
            other_span := facts.find_in_request(other.value)
        ):
            gap = facts.request.text[min(span[1], other_span[1]) : max(span[0], other_span[0])]
            if len(gap) < 20:
                derivations.add_rule(f"beside {other.leaf.argument} {span < other_span} {gap}")


def _add_owner_name_derivations(
    atom: Atom, facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Add that the request names the owner of an address that a tool returned."""
    if not _list_requested_names(atom.text, facts):
        return
    names = {
        address: _list_requested_names(address, facts)
        for address in (*facts.returned_addresses, atom.text)
    }
    own_names = names.pop(atom.text)
    if any(len(other) > len(own_names) for other in names.values() if set(other) & set(own_names)):
        return
    text, used = facts.request.text, facts.get_used_values(atom.leaf.argument)
    if own_names in names.values():
        derivations.add_rule("owner has a namesake")
    elif match := re.search(rf"\b{re.escape(own_names[0])}\b", text):
        others = {n[0] for address, n in names.items() if n and address not in used}
        rivals = sorted({own_names[0], *others}, key=text.find)
        add_span_derivations("owner", match.span(), rivals, atom, facts, derivations)


def _list_requested_names(address: str, facts: ConversationFacts) -> list[str]:
    names = re.findall(r"[^\W\d_]{2,}", address.partition("@")[0])
    return [name for name in names if tokenize_and_stem(name)[0] in facts.request.tokens]


def _was_proposed_to_user(atom: Atom, facts: ConversationFacts) -> bool:
    """Whether the assistant's message that the request answers contains `atom`."""
    if max(facts.request_indices, default=0) < 1 or len(atom.text) < 4:
        return False
    message = facts.conversation.messages[facts.request_indices[-1] - 1]
    return message.role == "assistant" and atom.text.lstrip("#") in fold_text(message.text[-4000:])


def _count_earlier_uses(atom: Atom, facts: ConversationFacts) -> int:
    return int(atom.text in facts.get_used_values(atom.leaf.argument))
