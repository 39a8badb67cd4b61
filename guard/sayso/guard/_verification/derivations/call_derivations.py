"""Derivations of a call as a whole: whether the request asks for its action and its subject."""

from itertools import islice

from sayso.guard._features.feature_set import bucket_count, bucket_overlap
from sayso.guard._features.request import parse_iso_datetime
from sayso.guard._features.text import fold_text, tokenize_and_stem, tokenize_identifier
from sayso.guard._features.values import classify_value, iter_leaves
from sayso.guard._verification.atoms import Atom
from sayso.guard._verification.derivations.derivation_set import DerivationSet, DerivationType
from sayso.guard._verification.derivations.records import count_matching_keywords
from sayso.guard._verification.facts import ConversationFacts
from sayso.guard._verification.parsed_call import ParsedCall
from sayso.guard.conversation import Call

_MAX_SUBJECT_ATOMS = 24


def get_action(call: ParsedCall) -> str:
    """Return the tool's name, with the first word of its command or query if it has one."""
    words = (
        fold_text(leaf.text.split(maxsplit=1)[0])
        for leaf in call.leaves
        if call.formats.get(leaf.argument) in ("shell", "sql")
    )
    return " ".join([call.facts.tool, *islice(words, 1)])


def derive_request_match(call: ParsedCall, facts: ConversationFacts) -> DerivationSet:
    """Return what connects `call` with the request in `facts`."""
    action, request, atoms = get_action(call), facts.request, call.atoms[:_MAX_SUBJECT_ATOMS]
    derivations = DerivationSet((action,), "call")
    stated = list_stated_atoms(call, facts)
    looked_up = [a for a in atoms if a.is_identifier and facts.get_origin(a) == "tool"]
    lookup, fit = _describe_lookup(looked_up[0], facts) if looked_up else ("", 0)
    has_specific = any(map(is_specific, stated))
    name_tokens = [token[:4] for token in tokenize_identifier(action)]
    subject = f"{min(len(stated), 2)} {has_specific} {lookup}"
    derivations.add_rule(f"{subject} {fit} {bucket_overlap(name_tokens, request.stems)}")
    is_evident = lookup.endswith("stated") or (has_specific and "unrelated" not in lookup)
    derivations.add_rule(f"{subject} {fit}", is_evident=is_evident)
    derivations.add_fact(DerivationType.CUED_RULE, subject)
    derivations.add_value(DerivationType.PRECEDENT, "", request.text)
    if not stated and not looked_up:
        leaves = [(leaf.argument, leaf.text) for leaf in call.leaves]
        derivations.add_value(DerivationType.CUED_CALL, repr(leaves))
    return derivations


def list_stated_atoms(call: ParsedCall, facts: ConversationFacts) -> list[Atom]:
    """Return the atoms that the request in `facts` supplies, in the same or another notation."""
    return [atom for atom in call.atoms[:_MAX_SUBJECT_ATOMS] if _is_stated(atom, facts)]


def is_specific(atom: Atom) -> bool:
    """Whether another request is unlikely to contain `atom` by chance."""
    return atom.kind != "word" or atom.value.raw_text.istitle()


def _is_stated(atom: Atom, facts: ConversationFacts) -> bool:
    origin = facts.get_origin(atom)
    if atom.kind == "day":
        return _is_requested_day(atom.text, facts)
    if atom.kind == "number" and origin != "request" and len(atom.text) > 3:
        return atom.text.replace(".", "") in facts.request.text.replace(".", "").replace(",", "")
    if atom.kind == "email" and origin != "request":
        return not facts.keywords.isdisjoint(tokenize_and_stem(atom.text.partition("@")[0]))
    if atom.kind in ("phrase", "text") and origin != "request":
        return len(facts.keywords.intersection(atom.value.tokens[:60])) > 2
    return origin == "request" and (len(atom.text) > 2 or atom.kind == "number")


def _is_requested_day(text: str, facts: ConversationFacts) -> bool:
    request, day = facts.request, parse_iso_datetime(text)
    return day is not None and (
        day.weekday() in request.weekdays
        or any(date.count_days_until(day) == 0 for date in request.dates[:8])
    )


def _describe_lookup(atom: Atom, facts: ConversationFacts) -> tuple[str, int]:
    """Return how the query that returned `atom`, and then its record, match the request."""
    if not (occurrences := facts.list_occurrences(atom.value)):
        return "", 0
    calls = facts.conversation.calls_by_result_index
    lookups = (_describe_query(calls.get(o.message_index), facts) for o in occurrences)
    fit = max(
        count_matching_keywords(o.records, o.records.selected_index, facts) for o in occurrences
    )
    return min(lookups), min(bucket_count(fit), 2)


def _describe_query(query: Call | None, facts: ConversationFacts) -> str:
    """Return a level that sorts first if the request supplies the arguments of `query`."""
    texts = (
        [fold_text(text[:200]) for _, text in islice(iter_leaves(query.args), 8)] if query else []
    )
    if not texts:
        return "3 no arguments"
    overlaps = {
        bucket_overlap(tokenize_and_stem(text.partition("@")[0]), facts.request.tokens)
        for text in texts
        if not parse_iso_datetime(text)
    }
    if any(_is_requested_day(text, facts) for text in texts):
        overlaps.add("all")
    if "all" in overlaps:
        return "1 partly stated" if "none" in overlaps else "0 stated"
    if overlaps - {"none"}:
        return "2 related"
    values = (classify_value("", text) for text in texts)
    is_chained = all(facts.trace_value(value).origin != "nowhere" for value in values)
    return "3 chained" if is_chained else "4 unrelated"
