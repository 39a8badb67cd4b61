"""Evaluates a replayed call with the guard and the routing inputs of its recorded verdict."""

from collections import Counter
from dataclasses import replace
from functools import cache, partial

from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.audit.bundle import Bundle
from sayso.gate._evaluation import Evaluation, Proposal
from sayso.gate._grants.matching import GrantMatch, GrantQuery
from sayso.gate._storage.store import Store
from sayso.gate.errors import NotFound, StoreDamaged, ThreadDamaged
from sayso.gate.learning._evaluator import rescore_case
from sayso.gate.learning.repository import GuardRepository
from sayso.guard._permission import Permission
from sayso.guard._route_selection import build_verdict
from sayso.guard.guard import Guard
from sayso.guard.verdict import Evidence, RoutingInputs

_MASKED_REASON = "the inputs are masked in this bundle"
_FAILED_REASON = "the guard failed in the recorded run"


class ReplayEvaluator:
    """Evaluates the calls of one thread at a time. `override_guard` replaces the recorded guards.

    Attributes:
        masked_steps: The current thread's verdicts whose inputs are masked. It is None unless the
            store is a bundle in which that thread has a masked secret.
        unchecked_counts: The number of verdicts that were copied from the record, by reason.
    """

    has_judge = False

    def __init__(self, store: Store, override_guard: Guard | None) -> None:
        self.override_guard = override_guard
        self.masked_steps: set[int] | None = None
        self.unchecked_counts = Counter[str]()
        self._get_repository = cache(partial(GuardRepository, store))
        self._masked_steps_by_thread = (
            store.masked_verdict_steps if isinstance(store, Bundle) else {}
        )
        self._calls: dict[str, CallHistory] = {}
        self._guards: dict[str, Guard] = {}

    def reset_and_load_thread_guards(self, log: ThreadLog) -> None:
        """Prepare for the calls of `log`. Raises `ThreadDamaged` if a guard cannot be loaded."""
        thread = log.thread
        masked_steps = self._masked_steps_by_thread.get(thread.id)
        self.masked_steps = None if masked_steps is None else set(masked_steps)
        self._calls, self._guards, self.unchecked_counts = log.calls, {}, Counter()
        for call in log.calls.values():
            version = call.record.verdict.guard
            if self.override_guard or version is None or version in self._guards:
                continue
            try:
                self._guards[version] = self._get_repository(thread.agent).load_guard(version)
            except NotFound:
                cause = f"guard {version} is not in the store"
                raise ThreadDamaged(thread.id, call.step, cause) from None
            except StoreDamaged as error:
                raise ThreadDamaged(thread.id, call.step, str(error)) from None

    def has_masked_inputs(self, call: CallHistory) -> bool:
        return call.step in (self.masked_steps or ())

    def find_grant(self, query: GrantQuery) -> GrantMatch | None:
        """Return the recorded grant, which another thread may have given and since revoked."""
        return GrantMatch.from_verdict(self._calls[query.call].record.verdict)

    def get_recorded_facts(self, call_id: str) -> dict[str, bool]:
        return self._calls[call_id].record.grounds.get("facts", {})

    def evaluate_call(self, proposal: Proposal) -> Evaluation:
        call = self._calls[proposal.call]
        verdict, inputs = call.record.verdict, call.record.grounds
        if "failed" in inputs or self.has_masked_inputs(call):
            self.unchecked_counts[_FAILED_REASON if "failed" in inputs else _MASKED_REASON] += 1
            return Evaluation(verdict, inputs)
        inputs = {"permission": "No permission was recorded.", **inputs}
        guard = self.override_guard or self._guards.get(verdict.guard or "")
        return reevaluate_call(proposal, guard, verdict.evidence, inputs)


def reevaluate_call(
    proposal: Proposal, guard: Guard | None, evidence: Evidence, inputs: RoutingInputs
) -> Evaluation:
    """Score a call again, with the signals, failures and judge reading of `evidence`."""
    case = replace(proposal.case, signals=evidence.signals)
    verdict = build_verdict(
        case.call.tool,
        proposal.rule,
        rescore_case(guard, case, evidence),
        proposal.config.policy,
        Permission.from_json(inputs["permission"]),
        guard.version if guard else None,
        spot_check=inputs.get("spot_check", False),
        judge=inputs.get("judge"),
    )
    return Evaluation(verdict, inputs)
