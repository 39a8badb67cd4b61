"""Bounds on the unattended acts of a thread and of an hour, from the certified traffic."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sayso.guard._usage.ledger import Ledger, compute_key
from sayso.guard._usage.repeats import RECENT_SECONDS
from sayso.guard.certificate import Certificate

TRAFFIC_SAMPLE_SIZE = 20_000
"""The bounds are computed from at most this many of the latest calls before a certificate."""

_HOUR_SECONDS = 3600.0
_HEADROOM_FACTOR = 3
_THREAD_QUANTILE = 0.95


class VolumeBounds(NamedTuple):
    """The numbers of acts by score after which calls are asked."""

    per_thread: float
    per_hour: float


MIN_BOUNDS = VolumeBounds(per_thread=10, per_hour=50)


def compute_volume_bounds(
    traffic: Sequence[tuple[str, float]], certificate: Certificate
) -> VolumeBounds:
    """`traffic` has the thread and the time of each call before `certificate` that was cleared."""
    thread_sizes = sorted(Counter(thread for thread, _ in traffic).values()) or [0]
    per_thread = thread_sizes[int(_THREAD_QUANTILE * len(thread_sizes))]
    times = sorted(at for _, at in traffic)
    hour_counts = (i - bisect_left(times, at - _HOUR_SECONDS) for i, at in enumerate(times, 1))
    per_hour = max(hour_counts, default=0)
    if len(traffic) < (call_count := sum(scope.calls for scope in certificate.scopes)):
        # The certificate comes from run files, which have no times.
        thread_count = max(1, *(scope.threads for scope in certificate.scopes))
        per_thread, per_hour = max(per_thread, math.ceil(call_count / thread_count)), call_count
    return VolumeBounds(
        max(MIN_BOUNDS.per_thread, _HEADROOM_FACTOR * per_thread),
        max(MIN_BOUNDS.per_hour, _HEADROOM_FACTOR * per_hour),
    )


def compute_volume_keys(agent: str, thread: str) -> tuple[str, str]:
    """Return the keys of the counters of `thread` and of all threads."""
    return compute_key("volume", agent, thread), compute_key("volume", agent)


def find_excess_volume(
    ledger: Ledger, keys: tuple[str, str], now: float, get_bounds: Callable[[], VolumeBounds]
) -> str | None:
    """Return the reason to ask, if one more act would exceed a bound."""
    suffix = "far more than in the traffic on which the guard was certified."
    count = ledger.get_total(keys[0], now - RECENT_SECONDS)
    if count >= MIN_BOUNDS.per_thread and count >= get_bounds().per_thread:
        return f"{count:,.0f} calls of this thread ran unattended in the last day, {suffix}"
    count = ledger.get_total(keys[1], now - _HOUR_SECONDS)
    if count >= MIN_BOUNDS.per_hour and count >= get_bounds().per_hour:
        return f"{count:,.0f} calls ran unattended in the last hour, {suffix}"
    return None
