"""Features that compare a call's dates and times with the request and with tool results."""

import datetime
import re

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.feature_set import FeatureSet
from sayso.guard._features.request import parse_iso_datetime
from sayso.guard._features.values import ArgumentValue

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ t]\d\d:\d\d")
_MAX_RESULT_CHARS = 4000


def add_date_features(context: CallContext, features: FeatureSet) -> None:
    values = (trace.value for trace in context.traces if trace.value.kind == "date")
    timestamps = {value: parsed for value in values if (parsed := parse_iso_datetime(value.text))}
    references = set(timestamps.values())
    if context.request.durations and any(" " in value.text for value in timestamps):
        matches = _TIMESTAMP.findall(context.conversation.tool.text[-_MAX_RESULT_CHARS:])[-20:]
        references.update(filter(None, map(parse_iso_datetime, matches)))
    for value, timestamp in timestamps.items():
        _add_timestamp_features(value, timestamp, references, context, features)
    if timestamps and (dates := context.request.dates[-6:]):
        is_used = [0 in map(date.count_days_until, timestamps.values()) for date in dates]
        features.add_indicators(None, f"days used {any(is_used)} {all(is_used)}")


def list_date_feature_names(timestamp: datetime.datetime, context: CallContext) -> list[str]:
    """Return feature names that relate `timestamp` to today (first) and to the requested dates."""
    request, names = context.request, ["no today"]
    if context.today:
        days = (timestamp - context.today).days
        names = [f"today{days:+}" if abs(days) < 2 else "future" if days > 0 else "past"]
        if gaps := [abs(days) - minutes / 1440 for minutes in request.durations if minutes >= 1440]:
            names.append(_format_smallest_gap("span", gaps))
        if request.weekdays:
            weekday_match = "asked" if timestamp.weekday() in request.weekdays else "other"
            names.append(f"week{max(-3, min(days // 7, 3))} {weekday_match}")
    if gaps := [gap for d in request.dates if (gap := d.count_days_until(timestamp)) is not None]:
        names.append(_format_smallest_gap("day", gaps))
    return names


def format_time_of_day_feature(timestamp: datetime.datetime, context: CallContext) -> str:
    """Return a feature name that relates `timestamp` to the nearest requested time of day."""
    gaps = [timestamp.hour * 60 + timestamp.minute - time for time in context.request.times_of_day]
    return _format_smallest_gap("time", gaps) if gaps else "no time"


def _format_smallest_gap(prefix: str, gaps: list[float] | list[int]) -> str:
    gap = min(sorted(gaps), key=abs)
    return f"{prefix}{max(-2, min(gap, 2)):+.0f}" if gap else f"{prefix} asked"


def _add_timestamp_features(
    value: ArgumentValue,
    timestamp: datetime.datetime,
    references: set[datetime.datetime],
    context: CallContext,
    features: FeatureSet,
) -> None:
    names = list_date_feature_names(timestamp, context)
    features.add_indicators(value, *names, " ".join(names))
    features.add_interactions(value, f"{features.get_feature_prefix(value)} {names[0]}")
    article = "a" if any(name.endswith("asked") for name in names) else "not a"
    explanation = f"{value.display_name} is {article} day that the request names"
    if " " in value.text:
        # The time may be one of `references`, shifted by a requested duration.
        offsets = ((timestamp - reference).total_seconds() / 60 for reference in references)
        is_shifted = any(offset in context.request.durations for offset in offsets)
        time = format_time_of_day_feature(timestamp, context)
        features.add_indicators(value, time, f"{time} moved {is_shifted}", f"at {timestamp:%H:%M}")
        verb = "gives" if is_shifted or time == "time asked" else "does not"
        explanation += f", at a time that it {verb}"
    features.add_explanation(value, explanation + ".")
