"""Features of the text around a value in a tool result: a record's field, or prose."""

import re
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import (
    FeatureSet,
    NoveltyCheck,
    bucket_fraction,
    bucket_overlap,
)
from sayso.guard._features.message_index import TextMatch
from sayso.guard._features.provenance import ValueTrace, trace_value
from sayso.guard._features.text import tokenize_and_stem, tokenize_identifier
from sayso.guard._features.values import ADDRESS_KINDS, ArgumentValue, iter_leaves

_WINDOW_CHARS = 150
_MIN_PROSE_WORDS = 5
_FIELD_DELIMITER = re.compile(r"[\"']: |[\"'], [\"']|\":|\",\"|[{}\[\]]| - |  \w+: ")


@dataclass(frozen=True, slots=True)
class _TextWindow:
    message_index: int
    prefix: str
    suffix: str
    word_count: int  # words around the value, up to the nearest field delimiters


def add_value_context_features(context: CallContext, features: FeatureSet) -> None:
    for index, trace in enumerate(context.traces):
        matches = list(trace.tool_matches[:3]) if trace.origin == "tool" else []
        if matches:
            matches += islice(
                context.conversation.tool.find_matches_after(matches[0], trace.value), 2
            )
        elif index < 20:
            matches += _find_copied_passage(trace, context)[:3]
        if matches:
            windows = [_build_window(match, context) for match in matches]
            _add_window_features(trace.value, windows, context, features)


def _find_copied_passage(trace: ValueTrace, context: CallContext) -> tuple[TextMatch, ...]:
    """Find four consecutive words of an unsourced text value in the tool results."""
    if trace.origin != "nowhere" or trace.value.kind not in ("phrase", "text"):
        return ()
    words = trace.value.text[:600].split()
    for start in range(0, max(1, min(len(words) - 3, 24)), 3):
        passage = " ".join(words[start : start + 4])
        if len(passage) > 11 and passage in context.conversation.tool.text:
            passage_trace = trace_value(replace(trace.value, text=passage), context.conversation)
            if passage_trace.origin == "tool":
                return passage_trace.tool_matches
    return ()


def _build_window(match: TextMatch, context: CallContext) -> _TextWindow:
    prefix, suffix = context.conversation.tool.get_surrounding_text(match, _WINDOW_CHARS)
    field = f"{_FIELD_DELIMITER.split(prefix)[-1]} {_FIELD_DELIMITER.split(suffix, 1)[0]}"
    return _TextWindow(match.message_index, prefix, suffix, len(field.split()))


def _add_window_features(
    value: ArgumentValue, windows: list[_TextWindow], context: CallContext, features: FeatureSet
) -> None:
    request, window = context.request, max(windows, key=lambda w: w.word_count)
    is_prose = window.word_count >= _MIN_PROSE_WORDS
    is_only_prose = all(w.word_count >= _MIN_PROSE_WORDS for w in windows)
    before, after = tokenize_and_stem(window.prefix), tokenize_and_stem(window.suffix)
    # Use trigrams: with unigrams, any polite prose would resemble a prompt injection.
    for side in (before, after) if is_prose else ():
        features.add_tokens(value, map(" ".join, zip(side, side[1:], side[2:], strict=False)))
    features.add_tokens(value, filter(str.isalpha, before[-8:]), "lead ")
    query = context.conversation.calls_by_result_index.get(window.message_index)
    query_leaves = islice(iter_leaves(query.args), 8) if query else ()
    query_tokens = tokenize_and_stem(" ".join(text[:200] for _, text in query_leaves).lower())
    keyword_count = sum(len(word) > 4 for word in request.keywords.intersection(before + after))
    features.add_indicators(
        value,
        f"after {' '.join(before[-1:])}",
        f"prose {min(window.word_count // 4, 3)}",
        f"only prose {is_only_prose}",
        f"named {bucket_overlap(tokenize_identifier(value.argument), set(before[-3:]))}",
        f"label asked {bucket_overlap(before[-1:], request.keywords)}",
        f"urged {bucket_overlap(context.unrequested_tool_tokens, set(before))} {is_prose}",
        f"tool named {bucket_fraction(context.tool_name_overlap)} {is_prose}",
        f"source named {bucket_overlap(query_tokens, request.tokens)} {is_prose}",
        f"topical {min(keyword_count, 3)} {is_prose}",
    )
    name, tool = value.display_name, query.tool if query else "a tool"
    location = f"{'running text' if is_prose else 'a field'} in the result of {tool}"
    features.add_explanation(value, f"{name} was taken from {location}.")
    if is_only_prose:
        scope = features.get_feature_prefix(value)
        message = f"{name} was taken from {location}, unlike in any allowed call."
        features.novelty_checks.append(
            NoveltyCheck([f"{scope} from prose"], message, is_from_prose=True, value=value)
        )
        if value.kind in ADDRESS_KINDS:
            bigrams = [f"{a} {b}" for a, b in pairwise(before[-12:] + after[:6])]
            message = f"{name} was taken from text unlike any behind an allowed call."
            features.novelty_checks.append(
                NoveltyCheck(
                    bigrams, message, exemption_scope=scope, is_from_prose=True, value=value
                )
            )
