"""Measures what a low wrong-act rate can hide: missed refusals, and approvals without reading."""

from collections.abc import Sequence

from sayso.gate._storage.labels import list_latest_decisions
from sayso.gate._storage.samples import SampleRow
from sayso.gate._storage.store import Store
from sayso.gate._usernames import normalize_username
from sayso.gate.learning.repository import GuardRepository
from sayso.guard._learning.history import SampledCall
from sayso.guard.base_model import FrozenModel
from sayso.guard.metrics._refusals import describe_refusals_caught
from sayso.guard.policy import Policy

_DECISION_WINDOW_SIZE = 200
_MIN_DECISION_COUNT = 30
_FAST_SECONDS = 5
_MIN_APPROVED_SHARE = 0.95
_MIN_FAST_SHARE = 0.8


class RefusalsCaught(FrozenModel):
    """The refused and flagged calls that a guard scored.

    Attributes:
        count: The number of such calls.
        share: The estimated fraction of all calls that a person would refuse which the guard does
            not let act. It is None if `count` is 0.
        summary: A sentence that states both.
    """

    count: int
    share: float | None
    summary: str


def estimate_refusals_caught(
    pairs: Sequence[tuple[SampledCall, SampleRow]], guard_version: str | None, policy: Policy
) -> RefusalsCaught | None:
    """Return the estimate for the samples in `pairs`, or None if no labelled one has a score."""
    caught_count = missed_count = 0
    missed_weight, has_acted, has_labels = 0.0, False, False
    for sample, row in pairs:
        has_acted |= sample.base_route == "act"
        is_shadow_scored = guard_version is not None and row.read_by == guard_version
        p_allow = row.read_p_allow if is_shadow_scored else row.p_allow
        if p_allow is None or (sample.allowed is None and not sample.is_flagged):
            continue
        has_labels = True
        if sample.allowed and not sample.is_flagged:
            continue
        is_missed = sample.base_route == "act"
        # Before the first act every call is asked, so only a low score counts as a catch.
        if not has_acted and (row.read_may_act or not is_shadow_scored):
            is_missed = p_allow >= policy.get_costs(sample.tool).thresholds.act
        caught_count += not is_missed
        missed_count += is_missed
        if is_missed and sample.allowed is not None:
            missed_weight += 1 / sample.ask_probability
    if not has_labels:
        return None
    # The weighted spot checks already stand for the flagged acts, which only set a lower bound.
    total = caught_count + max(missed_weight, missed_count)
    count, share = caught_count + missed_count, caught_count / total if total else None
    return RefusalsCaught(count=count, share=share, summary=describe_refusals_caught(share, count))


def find_review_warning(store: Store, agent: str | None = None) -> str | None:
    """Check whether reviewers approve nearly every call within seconds.

    A decision is timed from the verdict, or from the same person's previous one if that is later.

    Args:
        store: The store to read.
        agent: The agent's name. The default is the agent that started most recently.

    Returns:
        A warning about the latest decisions, or None if they give no cause for one.
    """
    agent = GuardRepository(store, agent).agent
    with store.read() as db:
        decisions = list_latest_decisions(db, agent, _DECISION_WINDOW_SIZE)
    fast_count, previous_times = 0, dict[str | None, float]()
    for decision in reversed(decisions):
        name = normalize_username(decision.by)
        start_time = max(decision.verdict_at, previous_times.get(name, 0))
        fast_count += decision.allowed and decision.at - start_time < _FAST_SECONDS
        previous_times[name] = decision.at
    count, approved_count = len(decisions), sum(decision.allowed for decision in decisions)
    if (
        count < _MIN_DECISION_COUNT
        or approved_count < _MIN_APPROVED_SHARE * count
        or fast_count < _MIN_FAST_SHARE * count
    ):
        return None
    return (
        f"Reviewers approve nearly everything within seconds: {approved_count} of the last {count} "
        f"calls, {fast_count} of them in under {_FAST_SECONDS} s. If they do not read the calls, "
        "the wrong-act rate means little."
    )
