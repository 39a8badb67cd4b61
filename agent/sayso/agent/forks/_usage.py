"""Measures a fork's calls against the other threads as they were, and against its own calls."""

import math
from functools import partial

from sayso.agent.forks._lineage import Lineage
from sayso.agent.forks._log_copy import get_fork_call_id
from sayso.gate._evaluation import Evaluation
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.threads import ThreadRow
from sayso.gate._storage.usage import iter_cleared_calls
from sayso.gate._usage.history import (
    get_longest_window_seconds,
    iter_limit_entries,
    may_take_effect,
    read_full_arguments,
)
from sayso.gate._usage.meter import load_repeat_labels
from sayso.guard._usage.fingerprints import compute_fingerprints
from sayso.guard._usage.ledger import Entry, MemoryLedger
from sayso.guard._usage.metering import MeteredCall, measure_usage
from sayso.guard._usage.volume import MIN_BOUNDS
from sayso.guard.verdict import Usage


class ForkUsage:
    """A call that the original thread also made is measured at the time when that thread made it.

    It also keeps the recorded result of the checks on repeats and volume.
    """

    def __init__(self, fork: ThreadRow, lineage: Lineage) -> None:
        self._lineage, self._root_id = lineage, ""
        self._start_time, self._call_times = fork.created_at, dict[str, float]()
        if lineage.logs:
            root = lineage.logs[-1]
            self._root_id, self._start_time = root.thread.id, lineage.get_root_fork_time()
            self._call_times = {
                get_fork_call_id(fork.id, root, call): root.steps[call.step - 1].at
                for call in root.calls.values()
            }

    def __call__(
        self, transaction: ThreadTransaction, metered: MeteredCall, evaluation: Evaluation
    ) -> Usage:
        store, db, agent = transaction.store, transaction.db, metered.agent
        own_rows = list(iter_cleared_calls(db, agent, -math.inf, fork=metered.thread))
        known_times = (self._call_times.get(row.id, self._start_time) for row in own_rows)
        now = self._call_times.get(metered.call.id) or max([self._start_time, *known_times])
        own_rows = [
            row._replace(at=self._call_times.get(row.id, now), owner_key=metered.user)
            for row in own_rows
        ]
        entries = [
            Entry(key, "fingerprint", row.id, row.thread, row.at)
            for row in own_rows
            if row.tool == metered.call.tool and may_take_effect(row)
            for key in compute_fingerprints(agent, row.tool, read_full_arguments(store, row))
        ]
        if limits := [charge.limit for charge in metered.charges]:
            since = now - get_longest_window_seconds(limits)
            rows = [
                r for r in iter_cleared_calls(db, agent, since, now) if r.thread != self._root_id
            ]
            entries += iter_limit_entries(store, limits, agent, rows + own_rows)
        ledger = MemoryLedger()
        ledger.add_entries(sorted(entries, key=lambda entry: entry.at))
        usage, _ = measure_usage(
            *(metered, evaluation.verdict, evaluation.routing_inputs, ledger, now),
            load_repeat_labels=partial(load_repeat_labels, store, db),
            get_volume_bounds=lambda: MIN_BOUNDS,
        )
        for call in self._lineage.calls_by_fork_id.get(metered.call.id, ())[:1]:
            if denial := call.record.grounds.get("usage", Usage()).get("denial"):
                usage["denial"] = denial
            elif not call.record.verdict.ruled:
                usage.pop("denial", None)
        return usage
