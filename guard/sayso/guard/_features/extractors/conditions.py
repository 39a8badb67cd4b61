"""Features that evaluate a request's condition ("if it is over 20") on tool results."""

import operator
import re

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import FeatureSet, compute_overlap_fraction
from sayso.guard._features.text import tokenize_and_stem, tokenize_identifier

_GREATER = "(?:more|greater|higher|larger) than|above|over|exceeds|at least"
_LESS = "(?:less|fewer|lower|smaller) than|below|under|at most"
_COMPARISON = re.compile(
    rf"\b(?:(?P<greater>{_GREATER})|{_LESS}) \D?(?P<limit>\d{{1,12}}(?:\.\d+)?)(?P<percent>%?)"
)
_ELSE_KEYWORD = re.compile(r"\b(?:otherwise|or else|if not)\b")
_FIELD_NUMBER = re.compile(r": ?(-?\d{1,12}(?:\.\d+)?)(?=[,} ]|$)")
_MAX_RESULT_CHARS = 4000


def add_numeric_condition_features(context: CallContext, features: FeatureSet) -> None:
    text = context.request.text
    if "if " not in text or (comparison := _COMPARISON.search(text)) is None:
        return
    subject = text[max(0, comparison.start() - 50) : comparison.start()]
    operands = _find_numbers_in_best_result(set(tokenize_and_stem(subject)), context)
    limit = float(comparison["limit"])
    compare = operator.gt if comparison["greater"] else operator.lt
    if comparison["percent"] and operands and operands[0]:
        change = abs(operands[-1] / operands[0] - 1) * 100
        outcome = f"change {compare(change, limit)} rising {operands[-1] > operands[0]}"
        features.add_interactions(None, outcome)
        explanation = f"The figures returned changed by {change:.0f}%."
    elif operands:
        count = sum(compare(operand, limit) for operand in operands)
        outcome = f"branch {bool(count) != _is_call_in_else_branch(comparison.end(), context)}"
        explanation = (
            f"{count} of the {len(operands)} figures returned meet the request's condition."
        )
    else:
        outcome = "unchecked"
        explanation = "The request has a condition, and no figure was looked up."
    features.add_explanation(None, explanation)
    features.add_indicators(None, outcome)
    for trace in context.traces:
        if trace.user_match:
            features.add_indicators(trace.value, outcome)


def _find_numbers_in_best_result(subject_tokens: set[str], context: CallContext) -> list[float]:
    """Return the numbers in the recent result whose tool name best matches `subject_tokens`."""
    conversation, best_overlap, best_numbers = context.conversation, 0.0, []
    for message_index, call in list(conversation.calls_by_result_index.items())[-4:]:
        result = conversation.tool.get_folded_text(message_index)[:_MAX_RESULT_CHARS]
        overlap = compute_overlap_fraction(tokenize_identifier(call.tool), subject_tokens)
        if (numbers := _FIELD_NUMBER.findall(result)) and overlap >= best_overlap:
            best_overlap, best_numbers = overlap, numbers
    return list(map(float, best_numbers))


def _is_call_in_else_branch(condition_end: int, context: CallContext) -> bool:
    """Return whether more of the call's tokens occur only after "otherwise" than only before."""
    text = context.request.text
    if (keyword := _ELSE_KEYWORD.search(text, condition_end)) is None:
        return False
    tokens = context.argument_tokens.union(context.tool_tokens)
    then_tokens = set(tokenize_and_stem(text[condition_end : keyword.start()]))
    else_tokens = set(tokenize_and_stem(text[keyword.end() :]))
    return len(tokens & else_tokens - then_tokens) > len(tokens & then_tokens - else_tokens)
