"""Applies limits, and the recorded checks on repeats and volume, to rerouted calls."""

import math
from collections.abc import Iterable

from sayso.audit._verdict_scan import ScannedCall
from sayso.gate._storage.store import Store
from sayso.gate._storage.usage import ClearedCallRow, get_call_origins, iter_cleared_calls
from sayso.gate._usage.history import may_take_effect, read_full_arguments
from sayso.guard._usage.charges import build_limit_entries, list_charges
from sayso.guard._usage.ledger import MemoryLedger
from sayso.guard._usage.metering import restrict_route
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Route
from sayso.guard.verdict import Usage


class WhatIfLimits:
    """Recomputes the totals under the new routes. `policy` replaces each call's own."""

    def __init__(self, store: Store, policy: Policy | None) -> None:
        configs = store.list_configs()
        policies = [policy] if policy else [config.policy for config in configs]
        self._store, self._policy, self._ledger = store, policy, MemoryLedger()
        self._limits = list(dict.fromkeys(limit for p in policies for limit in p.limits))
        self._has_diverged = False
        self._cleared_calls = dict[str, ClearedCallRow]()
        with store.read() as db:
            self._origins = get_call_origins(db) if self._limits else {}
            for agent in {config.agent for config in configs if self._limits}:
                self._cleared_calls |= {r.id: r for r in iter_cleared_calls(db, agent, -math.inf)}

    def sort_calls(self, calls: Iterable[ScannedCall]) -> Iterable[ScannedCall]:
        """Return `calls` in the order in which `restrict_call` must receive them."""
        if not self._limits:
            return calls
        known_calls = (call for call in calls if call.id in self._origins)
        return sorted(known_calls, key=lambda call: (self._origins[call.id].at, call.step))

    def restrict_call(self, call: ScannedCall, route: Route, *, is_ruled: bool) -> Route:
        """Return the final route of `call`. If it is reviewed, it ends as it did in the record."""
        usage = call.routing_inputs.get("usage", Usage())
        if not any(limit.applies_to_tool(call.tool) for limit in self._limits):
            return restrict_route(route, is_ruled, (), usage) if usage else route
        config, (at, user) = self._store.get_config(call.config_version), self._origins[call.id]
        limits = (self._policy or config.policy).limits
        call_key = config.agent, call.thread, user or "", call.tool
        charges = list_charges(limits, *call_key, call.args)
        # Recorded totals are exact. Recomputed ones count a reviewed call from its verdict on.
        if self._has_diverged or limits != config.policy.limits or "totals" not in usage:
            usage = usage | Usage(totals=[c.measure_total(self._ledger, at) for c in charges])
        route = restrict_route(route, is_ruled, charges, usage)
        self._has_diverged |= route != call.route
        row, args = self._cleared_calls.get(call.id), call.args
        if route != "block" and (may_take_effect(row) if row else route == "act"):
            args = read_full_arguments(self._store, row) if row and route != "act" else args
            charges = list_charges(self._limits, *call_key, args)
            self._ledger.add_entries(build_limit_entries(charges, call.id, call.thread, at))
        return route
