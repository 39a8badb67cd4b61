"""Restricts new verdicts, in the transaction that stores them, by what other calls have used."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from sayso.gate._evaluation import Evaluation
from sayso.gate._storage import Connection
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.store import Store
from sayso.gate._storage.usage import (
    CertificateRow,
    StoredLedger,
    find_latest_certificate,
    insert_entries,
    insert_repeat,
    list_cleared_traffic,
    list_repeat_label_rows,
    lock_keys,
)
from sayso.gate._usernames import get_self_reviewer
from sayso.guard._usage.charges import build_limit_entries, list_violations
from sayso.guard._usage.metering import (
    MeteredCall,
    is_act_by_score,
    is_sample,
    measure_usage,
    restrict_verdict,
)
from sayso.guard._usage.repeats import LABEL_WINDOW_SIZE, RepeatLabel
from sayso.guard._usage.volume import (
    MIN_BOUNDS,
    TRAFFIC_SAMPLE_SIZE,
    VolumeBounds,
    compute_volume_bounds,
)
from sayso.guard.certificate import Certificate
from sayso.guard.verdict import Usage

type ForkUsageReader = Callable[[ThreadTransaction, MeteredCall, Evaluation], Usage]


def get_recorded_usage(_: ThreadTransaction, __: MeteredCall, evaluation: Evaluation) -> Usage:
    """The `ForkUsageReader` of a replay, whose evaluator returns the recorded inputs."""
    return evaluation.routing_inputs.get("usage", Usage())


class UsageMeter:
    """`read_fork_usage` measures the calls that have no real effect, which change no counter."""

    def __init__(self, read_fork_usage: ForkUsageReader = get_recorded_usage) -> None:
        self._read_fork_usage = read_fork_usage
        self._cached_bounds: tuple[CertificateRow | None, VolumeBounds] = None, MIN_BOUNDS

    def lock_counters(
        self, transaction: ThreadTransaction, calls: Iterable[tuple[MeteredCall, Evaluation]]
    ) -> None:
        """Lock the counters of all `calls` that `transaction` will pass to `restrict_call`."""
        keys = list[str]()
        for metered, evaluation in calls:
            if transaction.thread.has_real_effect(metered.call.tool):
                keys += [*metered.fingerprints, *(k for c in metered.charges for k in c.keys)]
                keys += metered.volume_keys if is_act_by_score(evaluation.verdict) else ()
        lock_keys(transaction.db, keys)

    def restrict_call(
        self, transaction: ThreadTransaction, metered: MeteredCall, evaluation: Evaluation
    ) -> Evaluation:
        """Return the evaluation to store, and add the call to its counters."""
        db, now, call = transaction.db, transaction.now, metered.call
        if evaluation.verdict.route == "block":
            return evaluation
        if not transaction.thread.has_real_effect(call.tool):
            usage = self._read_fork_usage(transaction, metered, evaluation)
            return _restrict_evaluation(evaluation, metered, usage)
        usage, repeat_key = measure_usage(
            *(metered, evaluation.verdict, evaluation.routing_inputs, StoredLedger(db), now),
            load_repeat_labels=partial(load_repeat_labels, transaction.store, db),
            get_volume_bounds=partial(self.get_volume_bounds, db, metered.agent),
        )
        evaluation = _restrict_evaluation(evaluation, metered, usage)
        verdict = evaluation.verdict
        entries = metered.build_entries(
            now, is_cleared=verdict.route == "act", is_act_by_score=is_act_by_score(verdict)
        )
        insert_entries(db, entries)
        exceeded = [v.charge for v in list_violations(metered.charges, usage.get("totals", ()))]
        insert_entries(
            db, build_limit_entries(exceeded, call.id, metered.thread, now), is_pending=True
        )
        if repeat_key is not None and not verdict.ruled:
            insert_repeat(db, call.id, *repeat_key)
        return evaluation

    def get_volume_bounds(self, db: Connection, agent: str) -> VolumeBounds:
        """Return the bounds for the agent's latest certificate. They are computed once for each."""
        cached_row, bounds = self._cached_bounds
        if (row := find_latest_certificate(db, agent)) is not None and row != cached_row:
            traffic = list_cleared_traffic(db, agent, row.after, TRAFFIC_SAMPLE_SIZE)
            bounds = compute_volume_bounds(
                traffic, Certificate.model_validate_json(row.certificate)
            )
            self._cached_bounds = row, bounds
        return bounds


def load_repeat_labels(store: Store, db: Connection, family: str) -> list[RepeatLabel]:
    return [
        RepeatLabel(
            *(row.call, row.fingerprint, bool(row.allowed)),
            get_self_reviewer(row.by, row.owner, store.get_config(row.setup).policy.reviewers),
        )
        for row in list_repeat_label_rows(db, family, LABEL_WINDOW_SIZE)
    ]


def _restrict_evaluation(evaluation: Evaluation, metered: MeteredCall, usage: Usage) -> Evaluation:
    verdict, inputs = restrict_verdict(
        evaluation.verdict, evaluation.routing_inputs, metered.charges, usage
    )
    sample = evaluation.sample if is_sample(verdict, inputs) else None
    return replace(evaluation, verdict=verdict, routing_inputs=inputs, sample=sample)
