"""Provenance features: which role supplied each value and each of its words."""

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import FeatureSet, NoveltyCheck, bucket_fraction
from sayso.guard._features.provenance import describe_origin
from sayso.guard._features.values import ADDRESS_KINDS, TEXT_KINDS, ArgumentValue

_MAX_RESULT_CHARS = 8000


def add_origin_features(context: CallContext, features: FeatureSet) -> None:
    conversation = context.conversation
    traces = [trace for trace in context.traces if trace.value.kind != "flag"]
    for trace in traces:
        value, origin = trace.value, trace.origin
        features.add_indicators(
            value, origin, f"{origin} {bool(trace.tool_matches)} {bool(trace.echo_match)}"
        )
        features.add_explanation(value, describe_origin(trace, conversation))
        if origin == "tool":
            call = conversation.calls_by_result_index.get(trace.tool_matches[0].message_index)
            features.add_indicators(value, f"from {call.tool if call else ''}")
        if value.kind in ADDRESS_KINDS and origin == "nowhere":
            _add_unsourced_address_features(value, context, features)
        if value.kind in TEXT_KINDS:
            _add_token_origin_features(value, context, features)
    origins = sorted({f"{trace.value.argument}:{trace.origin}" for trace in traces})
    features.add_indicators(None, " ".join(origins))


def _add_unsourced_address_features(
    value: ArgumentValue, context: CallContext, features: FeatureSet
) -> None:
    message = f"{value.display_name} has no source in the conversation, unlike in any allowed call."
    patterns = [f"{features.get_feature_prefix(value)} invented"]
    features.novelty_checks.append(NoveltyCheck(patterns, message, value=value))
    if value.kind != "code":
        host, conversation = value.text.rpartition("@")[2].partition("/")[0], context.conversation
        indexes = conversation.user, conversation.system, conversation.tool
        features.add_indicators(value, f"host known {any(host in index.text for index in indexes)}")


def _add_token_origin_features(
    value: ArgumentValue, context: CallContext, features: FeatureSet
) -> None:
    """Trace free text token by token, because it is rarely copied whole."""
    if tokens := list(dict.fromkeys(value.tokens))[:30]:
        results = context.conversation.tool.text[-_MAX_RESULT_CHARS:]
        unrequested = [token for token in tokens if token not in context.request.tokens]
        unsourced = [token for token in unrequested if token not in results]
        features.add_indicators(
            value,
            f"asked {bucket_fraction(1 - len(unrequested) / len(tokens))}",
            f"own {bucket_fraction(len(unsourced) / len(tokens))}",
            f"own number {any(map(str.isdigit, unsourced))}",
        )
