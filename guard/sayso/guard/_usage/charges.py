"""What a call adds to the totals of the policy's limits, and whether that exceeds one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from sayso.guard._usage.ledger import Entry, Ledger, compute_key
from sayso.guard.policy.costs import Route
from sayso.guard.policy.limits import Limit, LimitAction

# Decimal fractions do not add up exactly in binary: 0.1 + 0.2 > 0.3.
_RELATIVE_TOLERANCE = 1e-12


class Charge(NamedTuple):
    """A call adds `amount` to each of the counters `keys`. None means that it is not a number."""

    limit: Limit
    keys: tuple[str, ...]
    amount: float | None

    def get_window_start(self, now: float) -> float:
        return now - (self.limit.window_seconds or math.inf)

    def measure_total(self, ledger: Ledger, now: float) -> float:
        """Return the highest total of `keys` in the window that ends at `now`."""
        return max(ledger.get_total(key, self.get_window_start(now)) for key in self.keys)


class Violation(NamedTuple):
    charge: Charge
    route: LimitAction
    why: str


def list_charges(
    limits: Iterable[Limit], agent: str, thread: str, user: str, tool: str, args: Mapping[str, Any]
) -> list[Charge]:
    """Keys omit `max`, the window and the action, so that a change to those keeps the totals."""
    return [
        Charge(
            limit,
            tuple(
                compute_key("limit", agent, sorted(limit.tools), limit.sum, limit.per, partition)
                for partition in limit.list_partitions(args, thread, user)
            ),
            limit.compute_amount(args),
        )
        for limit in limits
        if limit.applies_to_tool(tool)
    ]


def list_violations(charges: Sequence[Charge], totals: Sequence[float]) -> list[Violation]:
    """Return the charges that do not fit on top of their `totals`, strictest first."""
    violations = []
    for charge, total in zip(charges, totals, strict=False):
        limit = charge.limit
        if charge.amount is None:
            # As for an undecided block rule, a reviewer can approve a false match.
            route = "escalate" if limit.action == "block" else limit.action
            why = f"Limit: {limit}. {limit.sum} is absent or is not a number."
            violations.append(Violation(charge, route, why))
        elif (new_total := total + charge.amount) > limit.max * (1 + _RELATIVE_TOLERANCE):
            why = (
                f"Limit: {limit}. This call would take it from {total:,.12g} to {new_total:,.12g}."
            )
            violations.append(Violation(charge, limit.action, why))
    return sorted(violations, key=lambda violation: -get_route_strictness(violation.route))


def build_limit_entries(
    charges: Iterable[Charge], call: str, thread: str, at: float
) -> list[Entry]:
    """Return one entry for each key. If limits share a key, it lasts for the longest window."""
    entries = {}
    for charge in sorted(charges, key=lambda charge: charge.limit.window_seconds or math.inf):
        seconds = charge.limit.window_seconds
        expires_at = None if seconds is None else at + seconds
        for key in charge.keys:
            entries[key] = Entry(key, "limit", call, thread, at, charge.amount or 0.0, expires_at)
    return list(entries.values())


def get_route_strictness(route: Route) -> int:
    return get_args(Route).index(route)
