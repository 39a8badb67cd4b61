"""Evaluates a fork's calls with the guard of the fork point, or with the auditor's."""

from functools import cache
from itertools import chain

from sayso.agent.forks._lineage import Lineage
from sayso.audit._fork_settings import ForkSettings
from sayso.audit._thread_log import CallHistory
from sayso.audit.thread_replay._evaluator import reevaluate_call
from sayso.gate._evaluation import Evaluation, Proposal
from sayso.gate.learning.repository import GuardRepository
from sayso.guard._permission import NO_GUARD_REASON, Permission, get_permission
from sayso.guard.certificate import Certificate
from sayso.guard.verdict import Evidence, RoutingInputs

_NO_SIGNALS_FAILURE = "signals are not read in a fork"


class ForkEvaluator:
    """A call that an ancestor also made keeps its signals, reading, permissions and spot check."""

    has_judge = False

    def __init__(
        self, repository: GuardRepository, settings: ForkSettings, lineage: Lineage
    ) -> None:
        self._settings, self._lineage = settings, lineage
        self._load_guard = cache(repository.load_guard)

    def get_recorded_facts(self, call_id: str) -> dict[str, bool] | None:
        """A new call is checked against the file system and predicates only if tools are live."""
        for call in self._lineage.calls_by_fork_id.get(call_id, ()):
            return call.record.grounds.get("facts", {})
        return None if self._settings.live_tools else {}

    def evaluate_call(self, proposal: Proposal) -> Evaluation:
        settings = self._settings
        version, evidence, recorded_inputs = self._get_recorded_inputs(proposal)
        version = settings.guard if settings.guard_chosen else version
        guard = self._load_guard(version) if version else None
        if settings.guard_chosen:
            permission = _get_certified_permission(settings.certificate, proposal)
        elif "permission" in recorded_inputs:
            permission = Permission.from_json(recorded_inputs["permission"])
        elif guard:
            permission = _get_certified_permission(guard.certificate, proposal)
        else:
            permission = Permission.deny(NO_GUARD_REASON)
        inputs = RoutingInputs(permission=permission.to_json())
        if "spot_check" in recorded_inputs:
            inputs["spot_check"] = recorded_inputs["spot_check"]
        if "judge" in recorded_inputs:
            inputs["judge"] = recorded_inputs["judge"]
        evaluation = reevaluate_call(proposal, guard, evidence, inputs)
        if evaluation.verdict.route != "ask":
            evaluation.routing_inputs.pop("spot_check", None)
        return evaluation

    def _get_recorded_inputs(
        self, proposal: Proposal
    ) -> tuple[str | None, Evidence, RoutingInputs]:
        """Return the guard version, evidence and routing inputs that the ancestors suggest."""
        calls_by_id = self._lineage.calls_by_fork_id
        for call in filter(was_scored, calls_by_id.get(proposal.call, ())):
            return call.record.verdict.guard, call.record.verdict.evidence, call.record.grounds
        records = [call.record for call in chain(*calls_by_id.values()) if was_scored(call)]
        uses_signals = any(record.verdict.evidence.signals for record in records)
        evidence = Evidence(failures=(_NO_SIGNALS_FAILURE,) if uses_signals else ())
        version, tool = self._settings.guard, proposal.case.call.tool
        for record in records:
            if record.verdict.guard == version and record.tool == tool:
                return version, evidence, {"permission": record.grounds["permission"]}
        return version, evidence, {}


def was_scored(call: CallHistory) -> bool:
    return "permission" in call.record.grounds


def _get_certified_permission(certificate: Certificate | None, proposal: Proposal) -> Permission:
    config, tool = proposal.config, proposal.case.call.tool
    digest = config.get_tool_digest(tool)
    return get_permission(certificate, tool, config.model, config.policy, tool_digest=digest)
