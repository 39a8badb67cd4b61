"""Features that measure how well a call matches the user's request."""

import re

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import (
    FeatureSet,
    NoveltyCheck,
    bucket_fraction,
    compute_overlap_fraction,
)
from sayso.guard._features.provenance import ValueTrace
from sayso.guard._features.text import tokenize_and_stem
from sayso.guard._features.values import ADDRESS_KINDS, TEXT_KINDS, ArgumentValue

_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[a-z]+")


def add_request_match_features(context: CallContext, features: FeatureSet) -> None:
    request, tool, tokens = context.request, context.call.tool, context.argument_tokens
    overlap = compute_overlap_fraction(tokens, request.tokens)
    features.add_indicators(
        None,
        f"named {bucket_fraction(context.tool_name_overlap)}",
        f"asked {bucket_fraction(overlap)}",
        *(f"{t} asked {t not in context.unrequested_tool_tokens}" for t in context.tool_tokens),
    )
    features.add_interactions(None, tool, *context.tool_tokens)
    if overlaps := [
        compute_overlap_fraction(tokenize_and_stem(q), tokens) for q in request.quotations[-6:]
    ]:
        features.add_indicators(
            None, f"quotes {bucket_fraction(max(overlaps))} {bucket_fraction(min(overlaps))}"
        )
    action = "mentions" if context.tool_name_overlap else "does not mention"
    features.add_explanation(None, f"The request {action} the action of {tool}.")
    unused_formats = {
        _get_value_format(v) for v in request.values if not _is_used_by_call(v, context)
    }
    for trace in context.traces:
        if trace.value.kind in ("number", *ADDRESS_KINDS) and not trace.user_match:
            _add_substitution_features(trace.value, unused_formats, features)
        _add_value_match_features(trace, context, features)


def _is_used_by_call(request_value: ArgumentValue, context: CallContext) -> bool:
    needle, texts = request_value.text, (trace.value.text for trace in context.traces)
    return any(text == needle or (" " in text and needle in text) for text in texts)


def _get_value_format(value: ArgumentValue) -> str:
    """Return the letter and digit pattern of a code (`a-9`), or the kind of any other value."""
    return _DIGITS.sub("9", _LETTERS.sub("a", value.text)) if value.kind == "code" else value.kind


def _add_substitution_features(
    value: ArgumentValue, unused_formats: set[str], features: FeatureSet
) -> None:
    """Add whether the request has a value of the same format that the call does not use."""
    is_substitute = _get_value_format(value) in unused_formats
    features.add_indicators(value, f"passed over {is_substitute}")
    if is_substitute:
        name = value.display_name
        clause = f"The user gave another value like {name}, which the call does not use"
        features.add_explanation(value, f"{clause}.")
        patterns = [f"{features.get_feature_prefix(value)} passed over"]
        features.novelty_checks.append(
            NoveltyCheck(patterns, f"{clause}, unlike in any allowed call.")
        )


def _add_value_match_features(
    trace: ValueTrace, context: CallContext, features: FeatureSet
) -> None:
    value, request = trace.value, context.request
    if value.kind in ("email", "link"):
        overlap = compute_overlap_fraction(
            tokenize_and_stem(value.text.partition("@")[0]), request.tokens
        )
        features.add_indicators(value, f"name {bucket_fraction(overlap)}")
        if not overlap:
            features.add_explanation(value, f"The request names no part of {value.display_name}.")
    elif value.kind in ("word", "flag"):
        features.add_interactions(value, f"{features.get_feature_prefix(value)} {value.text}")
    if value.kind in TEXT_KINDS and request.quotations:
        is_exact = value.text in request.quotations
        is_partial = any(value.text in q or q in value.text for q in request.quotations)
        features.add_indicators(value, f"quoted {is_exact} {is_partial}")
        if is_partial:
            verb = "is" if is_exact else "is not"
            features.add_explanation(value, f"{value.display_name} {verb} exactly what was quoted.")
    if trace.user_match:
        prefix = context.conversation.user.get_surrounding_text(trace.user_match, 60)[0]
        prefix_tokens = tokenize_and_stem(prefix)
        features.add_indicators(value, f"after {' '.join(prefix_tokens[-1:])}")
        features.add_tokens(value, filter(str.isalpha, prefix_tokens[-8:]), "before ")
