"""Features of the call alone: its tool, argument names and values."""

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import FeatureSet, NoveltyCheck


def add_content_features(context: CallContext, features: FeatureSet) -> None:
    tool = context.call.tool
    arguments = sorted({trace.value.argument for trace in context.traces})
    features.add_indicators(None, "called", "with " + " ".join(arguments))
    features.add_explanation(None, f"How people decided other calls of {tool}.")
    for name in sorted({argument.partition(".")[0] for argument in arguments}):
        message = f"No allowed call of {tool} had the argument {name}."
        features.novelty_checks.append(NoveltyCheck([f"{tool} with {name}"], message))
    for trace in context.traces:
        value = trace.value
        features.add_indicators(value, "given", f"is {value.text[:200]}")
        explanation = f"How people decided calls with such a value of {value.display_name}."
        features.add_explanation(value, explanation)
        if value.kind in ("phrase", "text", "email", "link"):
            features.add_tokens(value, filter(str.isalpha, value.tokens))
