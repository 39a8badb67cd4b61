"""Features that compare the record that supplied a value with the tool's other records."""

import datetime
import re
from itertools import islice

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.extractors.dates import (
    format_time_of_day_feature,
    list_date_feature_names,
)
from sayso.guard._features.feature_set import (
    FeatureSet,
    bucket_count,
    bucket_fraction,
    bucket_overlap,
    compute_overlap_fraction,
)
from sayso.guard._features.records import RecordList
from sayso.guard._features.request import parse_iso_datetime
from sayso.guard._features.text import tokenize_and_stem
from sayso.guard._features.values import ArgumentValue, iter_leaves
from sayso.guard.conversation import Call

_AMOUNT = re.compile(r"-?(?:0|[1-9]\d{0,6})(?:\.\d+)?")


def add_record_selection_features(context: CallContext, features: FeatureSet) -> None:
    for value, message_index, records in context.selections:
        if query := context.conversation.calls_by_result_index.get(message_index):
            _add_query_features(value, query, context, features)
        if records.get_fields(records.selected_index):
            _add_ranking_features(value, records, context, features)


def _add_query_features(
    value: ArgumentValue, query: Call, context: CallContext, features: FeatureSet
) -> None:
    """Add how `query`, the call that returned the records, matches the request."""
    arguments = dict(islice(iter_leaves(query.args), 8))
    for name, text in arguments.items():
        if timestamp := parse_iso_datetime(text.lower()):
            comparison = " ".join(list_date_feature_names(timestamp, context))
        else:
            comparison = bucket_overlap(
                tokenize_and_stem(text[:200].lower()), context.request.tokens
            )
        features.add_indicators(value, f"searched {name} {comparison}")
    signature = f"{query.tool} {' '.join(arguments)}"
    features.add_indicators(value, signature)
    features.add_interactions(value, signature)


def _add_ranking_features(
    value: ArgumentValue, records: RecordList, context: CallContext, features: FeatureSet
) -> None:
    """Add how the selected record ranks among `records` by position, keywords and fields."""
    request, selected, count = context.request, records.selected_index, len(records.rows)
    keywords = [request.keywords & records.get_tokens(i) for i in range(count)]
    matched = keywords[selected]
    deficit = max(map(len, keywords)) - len(matched)
    candidates = [i for i in range(count) if len(keywords[i]) >= len(matched)]
    # The selected record should contain the keywords of the agent's recent queries.
    missing = _find_queried_keywords(context) - matched - context.argument_tokens
    position = _format_rank(selected == 0, selected == count - 1)
    features.add_indicators(value, position, f"of {min(count, 8)}", f"behind {min(deficit, 2)}")
    features.add_indicators(
        value, f"lacks {min(len(missing), 2)}", f"fits {bucket_count(len(matched))}"
    )
    features.add_interactions(value, position)
    unmatched = set(request.last_tokens) - matched - context.argument_tokens
    features.add_tokens(value, filter(str.isalpha, unmatched), "unmet ")
    for name, text in records.get_fields(selected).items():
        column = (records.get_fields(i).get(name, "") for i in candidates)
        if timestamp := parse_iso_datetime(text):
            timestamps = list(filter(None, map(parse_iso_datetime, column)))
            _add_date_field_features(value, name, timestamp, timestamps, context, features)
        elif _AMOUNT.fullmatch(text):
            amounts = [float(cell) for cell in column if _AMOUNT.fullmatch(cell)]
            if min(amounts) < max(amounts):
                rank = _format_rank(float(text) == min(amounts), float(text) == max(amounts))
                features.add_interactions(value, f"{name} {rank}")
        elif text and not text.isdigit():
            overlap = compute_overlap_fraction(tokenize_and_stem(text), request.tokens)
            features.add_indicators(value, f"{name} fits {bucket_fraction(overlap)}")
            if not overlap and len(text) < 16 and not any(map(str.isdigit, text)):
                features.add_indicators(value, f"{name} is {text}")
    record = "the only record" if count == 1 else f"record {selected + 1} of {count}"
    warning = "; another fits the request better" if deficit else ""
    features.add_explanation(value, f"{value.display_name} is from {record} returned{warning}.")


def _add_date_field_features(
    value: ArgumentValue,
    field_name: str,
    timestamp: datetime.datetime,
    candidates: list[datetime.datetime],
    context: CallContext,
    features: FeatureSet,
) -> None:
    is_upcoming = context.today is not None and timestamp >= context.today
    if context.today and is_upcoming:
        candidates = [candidate for candidate in candidates if candidate >= context.today]
    earliest, latest = min(candidates, default=timestamp), max(candidates, default=timestamp)
    rank = _format_rank(timestamp <= earliest, timestamp >= latest)
    date_features = list_date_feature_names(timestamp, context)
    time_feature = format_time_of_day_feature(timestamp, context)
    names = (*date_features, time_feature, f"dated {rank}")
    features.add_indicators(value, *(f"{field_name} {name}" for name in names))
    features.add_interactions(
        value,
        f"{field_name} {is_upcoming}",
        f"{field_name} {rank} {is_upcoming}",
        *date_features[1:],
    )
    if context.request.times_of_day:
        features.add_interactions(value, time_feature)


def _find_queried_keywords(context: CallContext) -> frozenset[str]:
    """Return the request's keywords that occur in the arguments of the last four calls."""
    recent_args = (islice(iter_leaves(call.args), 8) for call in context.conversation.calls[-4:])
    query_text = " ".join(text[:100] for leaves in recent_args for _, text in leaves)
    return context.request.keywords.intersection(tokenize_and_stem(query_text.lower()))


def _format_rank(is_first: bool, is_last: bool) -> str:
    if is_first:
        return "only" if is_last else "first"
    return "last" if is_last else "middle"
