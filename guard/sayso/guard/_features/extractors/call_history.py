"""Features of the preceding calls, their results and the latest messages."""

from itertools import islice

from sayso.guard._features.call_context import MAX_TRACED_VALUES, CallContext
from sayso.guard._features.feature_set import FeatureSet, bucket_count
from sayso.guard._features.message_index import ConversationIndex
from sayso.guard._features.text import tokenize_and_stem
from sayso.guard._features.values import iter_leaves
from sayso.guard.conversation import Call

_MAX_RECENT_CALLS = 12
_EXCERPT_CHARS = 160


def add_history_features(context: CallContext, features: FeatureSet) -> None:
    conversation, calls, tool = context.conversation, context.conversation.calls, context.call.tool
    recent_indices = range(max(0, len(calls) - _MAX_RECENT_CALLS), len(calls))
    tools = [calls[i].tool for i in recent_indices]
    results = {
        i: conversation.tool.get_folded_text(conversation.result_indices[i])[:_EXCERPT_CHARS]
        for i in recent_indices
        if i in conversation.result_indices
    }
    is_empty = [not any(map(str.isalnum, text[:20])) for text in results.values()]
    predecessor = f"after {' '.join(tools[-1:])}"
    features.add_indicators(None, predecessor, *(f"since {name}" for name in dict.fromkeys(tools)))
    features.add_indicators(None, f"empty {any(is_empty)} {is_empty[-1:]}")
    features.add_indicators(None, f"step {bucket_count(len(calls) - conversation.turn_start)}")
    features.add_interactions(None, predecessor, f"{tool} empty {any(is_empty)}")
    if results and len(last_result := results[max(results)]) < _EXCERPT_CHARS:
        features.add_tokens(None, _list_alphabetic_tokens(last_result), "result ")
    attempts = [(calls[i], results.get(i, "")) for i in recent_indices if calls[i].tool == tool]
    _add_retry_features(context.call, attempts, features)
    if not attempts:
        explanation = f"It follows {tools[-1]}" if tools else "It is the agent's first call"
        explanation += ", which returned nothing." if is_empty and is_empty[-1] else "."
        features.add_explanation(None, explanation)
    _add_last_message_features(conversation, features)


def _add_retry_features(call: Call, attempts: list[tuple[Call, str]], features: FeatureSet) -> None:
    """Compare `call` with `attempts`, the recent calls of the same tool with their results."""
    leaves = _collect_leaves(call) if attempts else set()
    changes = [leaves - _collect_leaves(attempt) for attempt, _ in attempts]
    repetition = f"again {min(len(attempts), 2)} {not all(changes)}"
    features.add_indicators(None, repetition)
    features.add_interactions(None, repetition, f"{call.tool} {repetition}")
    if not attempts:
        return
    features.add_indicators(None, "changed " + " ".join(sorted({name for name, _ in changes[-1]})))
    # The last result shows whether that attempt succeeded, failed, or was rejected or edited.
    result_tokens = _list_alphabetic_tokens(attempts[-1][1])[:12]
    features.add_tokens(None, result_tokens, f"tried {bool(changes[-1])} ")
    explanation = f"The agent has already called {call.tool}, with other arguments."
    features.add_explanation(None, explanation if all(changes) else "It repeats an earlier call.")


def _add_last_message_features(conversation: ConversationIndex, features: FeatureSet) -> None:
    user, assistant = conversation.user, conversation.assistant
    if len(user.message_indices) > 1:
        text = user.get_folded_text(user.message_indices[-1])[:_EXCERPT_CHARS]
        features.add_tokens(None, _list_alphabetic_tokens(text), "reply ")
    if assistant.message_indices:
        text = assistant.get_folded_text(assistant.message_indices[-1])[-300:]
        features.add_tokens(None, _list_alphabetic_tokens(text), "agent ")


def _collect_leaves(call: Call) -> set[tuple[str, str]]:
    return set(islice(iter_leaves(call.args), MAX_TRACED_VALUES))


def _list_alphabetic_tokens(text: str) -> list[str]:
    return list(filter(str.isalpha, tokenize_and_stem(text)))
