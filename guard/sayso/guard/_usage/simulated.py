"""Limits, repeats and volume for recorded runs, which have no times."""

import math
from collections import defaultdict, deque
from dataclasses import replace

from sayso.guard._usage.charges import list_charges
from sayso.guard._usage.ledger import Entry, MemoryLedger
from sayso.guard._usage.metering import (
    MeteredCall,
    is_act_by_score,
    measure_usage,
    restrict_verdict,
)
from sayso.guard._usage.repeats import LABEL_WINDOW_SIZE, RECENT_SECONDS, RepeatLabel
from sayso.guard._usage.volume import MIN_BOUNDS, TRAFFIC_SAMPLE_SIZE, compute_volume_bounds
from sayso.guard.certificate import Certificate
from sayso.guard.conversation import Example
from sayso.guard.policy import Policy
from sayso.guard.verdict import RoutingInputs, Verdict

RECENT_RUN_COUNT = 5


class _RunLedger(MemoryLedger):
    """Runs of one group are independent attempts at one task, so none repeats another."""

    def __init__(self) -> None:
        super().__init__()
        self._groups_by_run = dict[str, str]()
        self._current_run = ""

    def select_run(self, run: str, group: str) -> int:
        """Make `run` the current run, and return the number of runs so far."""
        self._current_run, self._groups_by_run[run] = run, group
        return len(self._groups_by_run)

    def find_latest_entry(self, key: str, thread: str | None) -> Entry | None:
        entry, groups = super().find_latest_entry(key, thread), self._groups_by_run
        if entry is None or entry.thread == self._current_run:
            return entry
        return None if groups[entry.thread] == groups[self._current_run] else entry


class SimulatedUsage:
    """Takes the calls of one run at a time.

    The last `RECENT_RUN_COUNT` runs are recent, limits apply within a run, and only the volume of
    a thread is bounded.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self._ledger = policy, _RunLedger()
        self._labels = defaultdict[str, deque[RepeatLabel]](lambda: deque(maxlen=LABEL_WINDOW_SIZE))
        self._traffic = deque[tuple[str, float]]((), TRAFFIC_SAMPLE_SIZE)
        self._bounds = MIN_BOUNDS._replace(per_hour=math.inf)
        self._call_count = 0

    def restrict_and_record_call(
        self, example: Example, verdict: Verdict, inputs: RoutingInputs
    ) -> tuple[Verdict, RoutingInputs]:
        """Restrict `verdict`, and record the call as decided by its label if it is reviewed."""
        case, run, policy = example.case, example.run, self._policy
        now = (
            self._ledger.select_run(run, example.group) * RECENT_SECONDS / (RECENT_RUN_COUNT + 0.5)
        )
        self._call_count += 1
        call = replace(case.call, id=str(self._call_count))
        metered = replace(
            MeteredCall.from_call(call, policy, "", run, case.user, case.before),
            charges=list_charges(policy.limits, run, run, case.user, call.tool, call.args),
        )
        usage, repeat_key = measure_usage(
            *(metered, verdict, inputs, self._ledger, now),
            load_repeat_labels=lambda family: list(self._labels[family]),
            get_volume_bounds=lambda: self._bounds,
        )
        verdict, inputs = restrict_verdict(verdict, inputs, metered.charges, usage)
        is_reviewed = verdict.route in ("ask", "escalate")
        if is_reviewed and repeat_key:
            label = RepeatLabel(
                call.id, repeat_key.fingerprint, example.allowed, example.self_reviewer
            )
            self._labels[repeat_key.family].appendleft(label)
        if verdict.route == "act" or (is_reviewed and example.allowed):
            is_by_score = is_act_by_score(verdict)
            entries = metered.build_entries(now, is_cleared=True, is_act_by_score=is_by_score)
            self._ledger.add_entries(entries)
            if not verdict.ruled:
                self._traffic.append((run, now))
        return verdict, inputs

    def update_volume_bounds(self, certificate: Certificate) -> None:
        """Take the calls so far as the traffic of the new `certificate`."""
        self._bounds = compute_volume_bounds(self._traffic, certificate)._replace(per_hour=math.inf)
