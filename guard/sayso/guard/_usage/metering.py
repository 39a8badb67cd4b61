"""Measures a call against a ledger, and makes its verdict stricter if the result requires it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sayso.guard._route_selection import ASK_REASON
from sayso.guard._usage.charges import (
    Charge,
    Violation,
    build_limit_entries,
    get_route_strictness,
    list_charges,
    list_violations,
)
from sayso.guard._usage.fingerprints import compute_fingerprints, list_operation_properties
from sayso.guard._usage.ledger import Entry, Ledger, compute_key
from sayso.guard._usage.repeats import RepeatLabelLoader, is_routine, iter_repeats
from sayso.guard._usage.volume import VolumeBounds, compute_volume_keys, find_excess_volume
from sayso.guard.conversation import Call, Message
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Route
from sayso.guard.verdict import RoutingInputs, Usage, Verdict


class RepeatKey(NamedTuple):
    """The label of a repeat counts for its `fingerprint` and for its `family`."""

    family: str
    fingerprint: str


@dataclass(frozen=True, slots=True)
class MeteredCall:
    """A call with the keys of its counters. `call.args` include defaults, and are not masked."""

    call: Call
    agent: str
    thread: str
    user: str
    charges: Sequence[Charge]
    fingerprints: Sequence[str]

    @classmethod
    def from_call(
        cls,
        call: Call,
        policy: Policy,
        agent: str,
        thread: str,
        user: str,
        messages: Sequence[Message] = (),
    ) -> Self:
        charges = list_charges(policy.limits, agent, thread, user, call.tool, call.args)
        fingerprints: Sequence[str] = ()
        is_always_ruled = any(rule.is_unconditional for rule in policy.list_tool_rules(call.tool))
        if not (is_always_ruled or policy.get_tool_policy(call.tool).idempotent):
            fingerprints = compute_fingerprints(agent, call.tool, call.args, messages)
        return cls(call, agent, thread, user, charges, fingerprints)

    @property
    def volume_keys(self) -> tuple[str, str]:
        return compute_volume_keys(self.agent, self.thread)

    def build_fingerprint_entries(self, at: float) -> list[Entry]:
        keys = dict.fromkeys(self.fingerprints)
        return [Entry(key, "fingerprint", self.call.id, self.thread, at) for key in keys]

    def build_entries(self, at: float, *, is_cleared: bool, is_act_by_score: bool) -> list[Entry]:
        """A call that waits has fingerprints too, or its copy could act before it is approved."""
        entries = self.build_fingerprint_entries(at)
        if is_cleared:
            entries += build_limit_entries(self.charges, self.call.id, self.thread, at)
        if is_act_by_score:
            entries += [Entry(k, "volume", self.call.id, self.thread, at) for k in self.volume_keys]
        return entries


def is_act_by_score(verdict: Verdict) -> bool:
    return verdict.route == "act" and not verdict.ruled


def measure_usage(
    metered: MeteredCall,
    verdict: Verdict,
    inputs: RoutingInputs,
    ledger: Ledger,
    now: float,
    load_repeat_labels: RepeatLabelLoader,
    get_volume_bounds: Callable[[], VolumeBounds],
) -> tuple[Usage, RepeatKey | None]:
    """Return what to record with `verdict`, and the key for its label if the call is a repeat."""
    usage, repeat_key = Usage(), None
    if metered.charges:
        usage["totals"] = [charge.measure_total(ledger, now) for charge in metered.charges]
    if verdict.ruled:
        return usage, None
    for repeat in iter_repeats(ledger, metered.fingerprints, metered.thread, now):
        repeat_key = RepeatKey(
            _compute_family(metered, repeat.level, is_in_thread=repeat.is_in_thread),
            metered.fingerprints[repeat.level],
        )
        labels = load_repeat_labels(repeat_key.family)
        if not is_routine(labels, repeat_key.fingerprint, metered.user):
            usage["denial"] = repeat.describe(now)
            return usage, repeat_key
    if inputs.get("own_route", verdict.route) == "act" and (
        denial := find_excess_volume(ledger, metered.volume_keys, now, get_volume_bounds)
    ):
        usage["denial"] = denial
    return usage, repeat_key


def restrict_route(route: Route, is_ruled: bool, charges: Sequence[Charge], usage: Usage) -> Route:
    """Apply `usage` to the `route` of a live, simulated, replayed, forked or rerouted call."""
    routes: list[Route] = [route, *(v.route for v in _list_violations(charges, usage))]
    if "denial" in usage and not is_ruled:
        routes.append("ask")
    return max(routes, key=get_route_strictness)


def restrict_verdict(
    verdict: Verdict, inputs: RoutingInputs, charges: Sequence[Charge], usage: Usage
) -> tuple[Verdict, RoutingInputs]:
    """Return the verdict and the inputs to record. A call that exceeds a limit counts as ruled.

    A call that would be asked anyway also states the reasons, so that its label is informed.
    """
    if not usage or verdict.route == "block":
        return verdict, inputs
    violations = _list_violations(charges, usage)
    reasons = [violation.why for violation in violations]
    if "denial" in usage and not verdict.ruled:
        reasons.append(usage["denial"])
    inputs = inputs.copy()
    inputs["usage"] = usage
    if not reasons:
        return verdict, inputs
    route = restrict_route(verdict.route, verdict.ruled, charges, usage)
    inputs["usage"] = usage | Usage(unrestricted_route=inputs.get("own_route", verdict.route))
    if inputs.get("own_route") == "act":
        del inputs["own_route"]
        inputs.pop("spot_check", None)
    if verdict.route != "act" and route != "block" and verdict.why != ASK_REASON:
        reasons.append(verdict.why)
    changes = {"route": route, "why": " ".join(reasons), "ruled": verdict.ruled or bool(violations)}
    return verdict.model_copy(update=changes), inputs


def is_sample(verdict: Verdict, inputs: RoutingInputs) -> bool:
    """Return whether the label of a restricted call is evidence about the score.

    A call that was stopped although its score would act is none: people refuse it as a duplicate.
    """
    return "own_route" in inputs and not verdict.ruled


def _list_violations(charges: Sequence[Charge], usage: Usage) -> list[Violation]:
    return list_violations(charges, usage.get("totals", ()))


def _compute_family(metered: MeteredCall, level: int, *, is_in_thread: bool) -> str:
    """Approvals of one kind of repeat, such as that from another thread, cover no other kind."""
    properties = list_operation_properties(metered.call.args)
    return compute_key(metered.agent, metered.call.tool, f"{level} {is_in_thread}", properties)
