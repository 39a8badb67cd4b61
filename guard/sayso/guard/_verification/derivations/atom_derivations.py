"""Collect all derivations of one atom."""

import re
from collections.abc import Sequence

from sayso.guard._features.feature_set import compute_overlap_fraction
from sayso.guard._features.text import fold_text, tokenize_and_stem
from sayso.guard._verification.atoms import Atom
from sayso.guard._verification.derivations.derivation_set import (
    Derivation,
    DerivationSet,
    DerivationType,
)
from sayso.guard._verification.derivations.mentions import add_mention_derivations
from sayso.guard._verification.derivations.quantities import (
    add_amount_derivations,
    add_day_derivations,
    add_time_derivations,
)
from sayso.guard._verification.derivations.records import add_record_derivations
from sayso.guard._verification.facts import ConversationFacts

_DIGITS = re.compile(r"\d+")
_FIRST_WORD = re.compile(r"[A-Za-z]+(?= )")
_PLACEHOLDER = re.compile(r"\{\{?\w+\}|\[(?:your|insert|name)\b[\w ]*\]|<\w+_\w+>")
_MAX_OTHER_ATOMS = 24


def derive_atom(atom: Atom, others: Sequence[Atom], facts: ConversationFacts) -> DerivationSet:
    """Return the derivations of `atom`. `others` are the remaining atoms of its call."""
    others = others[:_MAX_OTHER_ATOMS]
    derivations = _create_derivation_set(atom, others, facts)
    origin = facts.get_origin(atom)
    if atom.kind == "time":
        add_time_derivations(atom, others, facts, derivations)
    elif atom.kind == "day":
        add_day_derivations(atom, others, facts, derivations)
    elif atom.kind != "flag":
        add_mention_derivations(atom, others, facts, derivations)
    if atom.kind == "number":
        add_amount_derivations(atom, others, facts, derivations)
    if atom.is_identifier or (origin == "tool" and atom.placement != "prose"):
        add_record_derivations(atom, others, facts, derivations)
    if atom.kind in ("phrase", "text") or (atom.kind == "word" and atom.placement == "whole"):
        _add_text_derivations(atom, origin, facts, derivations)
    if atom.placement == "prose":
        _add_quotation_derivations(atom, origin, facts, derivations)
    _add_remembered_values(atom, origin, facts, derivations)
    if atom.kind == "word" and atom.placement == "whole":
        kinds = {(o.leaf.argument, o.kind) for o in others if o.placement == "whole"}
        derivations.add_value(DerivationType.CONSTANT, atom.text, repr(sorted(kinds)))
    return derivations


def _create_derivation_set(
    atom: Atom, others: Sequence[Atom], facts: ConversationFacts
) -> DerivationSet:
    kind = "text" if atom.kind == "phrase" else atom.kind
    scope = f"{facts.tool} {atom.leaf.argument} {atom.placement} {kind}"
    if atom.placement == "whole" and any(_is_duplicate(atom, other) for other in others):
        scope, kind = f"{scope} duplicate", f"{kind} duplicate"
    if atom.kind == "code" and _has_changed_case(atom, facts):
        scope, kind = f"{scope} recased", f"{kind} recased"
    if atom.placement != "syntax":
        return DerivationSet((scope,), f"{atom.placement} {kind}")
    # A stated value is right only between the punctuation that approved calls had around it.
    scope += f" {_describe_position(atom)} {atom.left[1]!r} {atom.right[0]!r}"
    positions = f"{scope} after {atom.left[0]}", f"{scope} before {atom.right[1]}"
    return DerivationSet(positions, scope, trusts_evident_rules=False)


def _describe_position(atom: Atom) -> str:
    """Return the first word of a one-line command or query, and how near its end `atom` is."""
    text = atom.leaf.text
    if "\n" in text[:200] or (match := _FIRST_WORD.match(text)) is None:
        return ""
    return f"{match[0].lower()} {min(text.count(' ', atom.end, atom.end + 200), 2)}"


def _has_changed_case(atom: Atom, facts: ConversationFacts) -> bool:
    """Whether `atom` has a source, and no message spells it in the same letter case."""
    trace, raw_text = facts.trace_value(atom.value), atom.value.raw_text.lstrip("#")
    matches = filter(
        None, (trace.user_match, trace.system_match, *trace.tool_matches, trace.echo_match)
    )
    texts = [facts.conversation.messages[match.message_index].text for match in matches]
    return raw_text.isascii() and bool(texts) and not any(raw_text in text for text in texts)


def _is_duplicate(atom: Atom, other: Atom) -> bool:
    """Whether another argument has the same value, as when `to` was copied from `from`."""
    is_comparable = other.placement == "whole" and atom.kind != "flag"
    return is_comparable and other.text == atom.text and other.leaf.argument != atom.leaf.argument


def _add_text_derivations(
    atom: Atom, origin: str, facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Add whether free text is a quotation from the request, or is at least on its topic."""
    request, text = facts.request, atom.text.strip(" .")
    quotations = [quotation.strip(" .") for quotation in request.quotations]
    if text in quotations:
        derivations.add_rule(
            f"quotation {quotations.index(text)} of {len(quotations)}",
            is_evident=atom.kind != "word",
        )
    elif atom.kind != "word" and (tokens := [t for t in atom.value.tokens[:60] if len(t) > 2]):
        results = facts.conversation.tool.text[-8000:]
        stated = compute_overlap_fraction(tokens, request.tokens)
        sourced = sum(t in request.tokens or t in results for t in tokens) / len(tokens)
        levels = (stated > 0) + (stated > 0.3) + (stated > 0.7), (sourced > 0.3) + (sourced > 0.7)
        has_placeholder = _PLACEHOLDER.search(atom.text) is not None
        is_evident = min(levels) > 0 and not has_placeholder
        derivations.add_rule(f"composed {origin} {levels} {has_placeholder}", is_evident=is_evident)


def _add_quotation_derivations(
    atom: Atom, origin: str, facts: ConversationFacts, derivations: DerivationSet
) -> None:
    """Add whether a value in free text was copied together with the text around it."""
    if origin == "nowhere":
        return
    conversation, raw_text = facts.conversation, atom.value.raw_text
    texts = conversation.user.text if origin != "tool" else conversation.tool.text
    sides = atom.left[1] + raw_text, raw_text + atom.right[0]
    is_copied = any(len(s) > len(raw_text) + 4 and fold_text(s) in texts for s in sides)
    if is_copied or not atom.is_identifier:
        derivations.add_rule(
            f"quoted {origin} {is_copied}", is_evident=origin != "tool" or not atom.is_identifier
        )


def _add_remembered_values(
    atom: Atom, origin: str, facts: ConversationFacts, derivations: DerivationSet
) -> None:
    value = f"{origin} {atom.text}"
    is_reused = atom.text in facts.get_used_values(atom.leaf.argument)
    step = f"{facts.earlier_call_count} {is_reused}" if origin in ("tool", "request") else ""
    derivations.add_value(DerivationType.PRECEDENT, value, f"{step} {facts.request.text}")
    if atom.placement == "syntax":
        if origin != "request" or atom.kind == "word":
            neighbours = (_mask_requested_token(t, facts) for t in (atom.left[0], atom.right[1]))
            text, scope = (
                atom.leaf.text,
                f"{facts.tool} {atom.leaf.argument} {_describe_position(atom)}",
            )
            sides = text[max(0, atom.start - 30) : atom.start], text[atom.end : atom.end + 30]
            for context in (
                (atom.left, atom.right),
                (*neighbours, atom.left[1], atom.right[0]),
                _mask_digits(sides),
            ):
                key = f"{scope}|{context} {origin} {atom.value.raw_text}"
                derivations.items.append(Derivation(DerivationType.IDIOM, key))
            derivations.add_value(
                DerivationType.CUED_CONSTANT, value, _mask_requested_token(atom.right[1], facts)
            )
    elif atom.kind != "text" and atom.placement == "whole":
        derivations.add_value(DerivationType.CONSTANT, atom.text)
        if atom.kind in ("flag", "word", "phrase", "time", "number") and not atom.is_identifier:
            derivations.add_value(DerivationType.CUED_CONSTANT, atom.text)


def _mask_digits(sides: tuple[str, str]) -> tuple[str, str]:
    return _DIGITS.sub("9", sides[0])[-20:], _DIGITS.sub("9", sides[1])[:20]


def _mask_requested_token(token: str, facts: ConversationFacts) -> str:
    stems = tokenize_and_stem(token.lower())
    is_variable = any(map(str.isdigit, token)) or (stems and stems[0] in facts.request.keywords)
    return "*" if is_variable else token
