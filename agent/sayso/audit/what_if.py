"""Routes the recorded calls again, under other costs, other rules or another guard."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

import sayso.guard
from sayso.audit._options import (
    ProgressCallback,
    parse_cost_changes,
    resolve_guard,
    validate_limit,
)
from sayso.audit._verdict_scan import ScannedCall, iter_guard_routed_calls, iter_rescored_calls
from sayso.audit._what_if_limits import WhatIfLimits
from sayso.gate._storage.audit_queries import list_threads
from sayso.gate._storage.labels import get_allowed_by_call
from sayso.gate._storage.store import Store
from sayso.gate.config import AgentConfig
from sayso.guard._permission import Permission, get_permission
from sayso.guard._route_selection import is_left_to_judge, route_call
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import ValueFormat
from sayso.guard.formatting import format_count
from sayso.guard.policy import Policy
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.costs import Costs, Route, Thresholds
from sayso.guard.policy.rules import Rule, yields_to_grants


class RoutingTotals(FrozenModel):
    """Totals over all calls, under either the recorded routes or the new ones.

    Attributes:
        reviews: The number of asks and escalations.
        wrong_acts: The number of acts whose label is "not allowed".
        unknown: The number of acts with no label.
        cost: The total under the new costs. It is a lower bound: unlabelled calls count as allowed.
    """

    routes: dict[Route, int]
    reviews: int
    wrong_acts: int
    unknown: int
    cost: float


class RouteChange(FrozenModel):
    """A call whose route changes. `allowed` is its label, if it has one."""

    call: str
    thread: str
    step: int
    tool: str
    p_allow: float | None
    before: Route
    after: Route
    allowed: bool | None


class WhatIf(FrozenModel):
    """The result of `whatif`.

    Attributes:
        changed: The number of calls whose route changes.
        unlabelled: How many of those have no label.
        moves: The number of calls for each change of route, such as `"ask -> act"`.
        changes: Up to `limit` of those calls, new wrong acts first.
    """

    calls: int
    changed: int
    unlabelled: int
    before: RoutingTotals
    after: RoutingTotals
    moves: dict[str, int]
    changes: tuple[RouteChange, ...]
    notes: tuple[str, ...]


def whatif(
    store: Store,
    policy: Policy | str | Path | None = None,
    costs: Costs | Mapping[str, float] | None = None,
    guard: sayso.guard.Guard | str | Path | None = None,
    *,
    certified: bool = False,
    limit: int = 100,
    progress: ProgressCallback = lambda done, total: None,
) -> WhatIf:
    """Route each call that reached the guard again, in order. Forks are skipped.

    Nothing is written.

    Args:
        store: A store or a `Bundle`.
        policy: A policy, or its file, in place of each call's own.
        costs: Replaces the overall costs that it names.
        guard: A guard, its directory or its stored version, which scores each call again. Its
            certificate then replaces each call's recorded permission to act.
        certified: Assume that every threshold is certified, so that costs alone set the routes.
        limit: The maximum length of `WhatIf.changes`.
        progress: Receives the number of calls read, and the total.

    Returns:
        The totals before and after, and the calls whose route changes.

    Raises:
        InputError: `costs` or `limit` is invalid, or `policy` names an unknown tool or argument.
    """
    validate_limit(limit)
    if isinstance(policy, str | Path):
        policy = Policy.load(policy)
    if guard is None:
        calls = iter_guard_routed_calls(store, progress)
    else:
        guard = resolve_guard(store, guard)
        calls = iter_rescored_calls(store, guard, progress)
    router = _WhatIfRouter(store, policy, parse_cost_changes(costs or {}), guard, certified)
    with store.read() as db:
        allowed_by_call = get_allowed_by_call(db)
    group_sizes = Counter[tuple[str, str, Route, Route, bool | None]]()
    new_wrong_acts, other_changes = list[RouteChange](), list[RouteChange]()
    for call in router.limits.sort_calls(calls):
        route, allowed = router.reroute_call(call), allowed_by_call.get(call.id)
        group_sizes[call.config_version, call.tool, call.route, route, allowed] += 1
        changes = new_wrong_acts if route == "act" and allowed is False else other_changes
        if route != call.route and len(changes) < limit:
            changes.append(_build_change(call, route, allowed))
    outcomes_before, outcomes_after = Counter[_CostedRoute](), Counter[_CostedRoute]()
    moves, unlabelled_count = Counter[str](), 0
    for (version, tool, before, after, allowed), count in group_sizes.items():
        tool_costs = router.get_tool_settings(version, tool).policy.get_costs(tool)
        outcomes_before[_CostedRoute(tool_costs, before, allowed)] += count
        outcomes_after[_CostedRoute(tool_costs, after, allowed)] += count
        if before != after:
            moves[f"{before} -> {after}"] += count
            unlabelled_count += count if allowed is None else 0
    return WhatIf(
        calls=group_sizes.total(),
        changed=moves.total(),
        unlabelled=unlabelled_count,
        before=_compute_totals(outcomes_before),
        after=_compute_totals(outcomes_after),
        moves=dict(moves.most_common()),
        changes=tuple([*new_wrong_acts, *other_changes][:limit]),
        notes=tuple(router.iter_notes()),
    )


class _CostedRoute(NamedTuple):
    costs: Costs
    route: Route
    allowed: bool | None


@dataclass(frozen=True, slots=True)
class _ToolSettings:
    """What one tool's calls under one configuration share. `permission` overrides their own."""

    recorded_policy: Policy
    policy: Policy
    thresholds: Thresholds
    permission: Permission | None
    has_lower_limit: bool
    formats: Mapping[str, ValueFormat]


class _WhatIfRouter:
    def __init__(
        self,
        store: Store,
        policy: Policy | None,
        cost_changes: Mapping[str, float],
        guard: sayso.guard.Guard | None,
        is_certified: bool,
    ) -> None:
        if policy is not None:
            tools = {name: spec for c in store.list_configs() for name, spec in c.tools.items()}
            AgentConfig(policy=policy, tools=tools).validate_policy_names()
        self._store, self._policy, self._cost_changes = store, policy, cost_changes
        self._guard, self._is_certified = guard, is_certified
        self._granted_count = self._uncertified_count = self._recertification_count = 0
        with store.read() as db:
            self._users_by_thread = {row.id: row.user for row in list_threads(db)}
        self.limits = WhatIfLimits(store, policy)
        self.get_tool_settings = cache(self._build_tool_settings)

    def reroute_call(self, call: ScannedCall) -> Route:
        tool, inputs = call.tool, call.routing_inputs
        settings = self.get_tool_settings(call.config_version, tool)
        context = RuleContext.from_record(
            self._users_by_thread.get(call.thread, ""), settings.formats, inputs.get("facts", {})
        )
        # Only the auditor's policy can have a predicate whose result is not recorded.
        new_context = replace(context, runs_predicates=True) if self._policy else context
        rule = settings.policy.rule_for(tool, call.args, new_context)
        recorded_route = inputs.get("usage", {}).get("unrestricted_route", call.route)
        if recorded_route in ("ask", "escalate") and "own_route" not in inputs:
            # If no rule explains the pause, the guard failed or the same call had just failed.
            recorded_rule = settings.recorded_policy.rule_for(tool, call.args, context)
            if all(r is None or r.action == "allow" for r in (recorded_rule, rule)):
                rule = Rule(tool=tool, action="ask")
        if yields_to_grants(rule) and call.is_granted:
            self._granted_count += 1
            rule = Rule(tool=tool, action="allow")
        permission = settings.permission or Permission.from_json(inputs.get("permission", ""))
        p_allow, is_denied = call.p_allow, call.has_denying_evidence
        permission = Permission.deny() if is_denied else permission
        if call.judge_score and is_left_to_judge(tool, rule, p_allow, settings.policy, permission):
            p_allow, is_denied = call.judge_score
            recorded = Permission.from_json(inputs["judge"]["permission"])
            permission = Permission(0.0) if self._is_certified else recorded
            permission = Permission.deny() if is_denied else permission
        spot_check = inputs.get("spot_check", False)
        routing = route_call(
            tool, rule, p_allow, settings.policy, permission, spot_check=spot_check
        )
        if rule is None and not is_denied and p_allow is not None:
            if routing.base_route == "ask" and p_allow >= settings.thresholds.act:
                self._uncertified_count += 1
            elif routing.base_route == "act" and settings.has_lower_limit:
                self._recertification_count += 1
        return self.limits.restrict_call(call, routing.route, is_ruled=rule is not None)

    def iter_notes(self) -> Iterator[str]:
        if count := self._granted_count:
            yield f"{format_count(count, 'call')} ran under a grant, which yields to the policy."
        if count := self._uncertified_count:
            yield (
                f"{format_count(count, 'call')} would cost less without a review, but no "
                "certificate permitted that; set `certified` (as if certified) to route by costs "
                "only."
            )
        if count := self._recertification_count:
            yield (
                f"{format_count(count, 'act')} would need a new certificate first, because the "
                "limit on wrong acts is now lower."
            )

    def _build_tool_settings(self, config_version: str, tool: str) -> _ToolSettings:
        config = self._store.get_config(config_version)
        policy = (self._policy or config.policy).replace_costs(self._cost_changes)
        permission = Permission(0.0) if self._is_certified else None
        if self._guard is not None and permission is None:
            certificate, digest = self._guard.certificate, config.get_tool_digest(tool)
            permission = get_permission(certificate, tool, config.model, policy, tool_digest=digest)
        is_lower = policy.get_wrong_act_limit(tool) < config.policy.get_wrong_act_limit(tool)
        thresholds = policy.get_costs(tool).thresholds
        has_lower_limit = permission is None and is_lower
        formats = policy.get_traits(tool, config.input_schemas.get(tool)).formats
        return _ToolSettings(
            config.policy, policy, thresholds, permission, has_lower_limit, formats
        )


def _build_change(call: ScannedCall, new_route: Route, allowed: bool | None) -> RouteChange:
    return RouteChange(
        call=call.id,
        thread=call.thread,
        step=call.step,
        tool=call.tool,
        p_allow=call.judge_score.p_allow if call.judge_score else call.p_allow,
        before=call.route,
        after=new_route,
        allowed=allowed,
    )


def _compute_totals(counts: Counter[_CostedRoute]) -> RoutingTotals:
    routes, acts_by_label, cost = dict.fromkeys(get_args(Route), 0), Counter[bool | None](), 0.0
    for (costs, route, allowed), count in counts.items():
        routes[route] += count
        acts_by_label[allowed] += count if route == "act" else 0
        cost += count * costs.compute_expected_cost(route, allowed is not False)
    return RoutingTotals(
        routes=routes,
        reviews=routes["ask"] + routes["escalate"],
        wrong_acts=acts_by_label[False],
        unknown=acts_by_label[None],
        cost=cost,
    )
