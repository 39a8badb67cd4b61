"""Validates and resolves the arguments that several audit functions share."""

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import ValidationError

import sayso.guard
from sayso.gate._storage.audit_queries import find_guard_agent
from sayso.gate._storage.store import Store
from sayso.guard.errors import InputError, format_validation_error
from sayso.guard.policy.costs import Costs

MAX_RESULTS = 100_000

# Receives the number of completed items, and the total.
ProgressCallback = Callable[[int, int], None]


def validate_limit(limit: int) -> int:
    if not 0 <= limit <= MAX_RESULTS:
        raise InputError(f"`limit` must be from 0 to {MAX_RESULTS:,}; got {limit}")
    return limit


def resolve_guard(store: Store, guard: sayso.guard.Guard | str | Path) -> sayso.guard.Guard:
    """Return `guard`, the stored guard of that version, or else the guard in that directory."""
    from sayso.gate.learning.repository import GuardRepository

    if isinstance(guard, sayso.guard.Guard):
        return guard
    with store.read() as db:
        agent = find_guard_agent(db, str(guard))
    if agent is None:
        return sayso.guard.Guard.open(guard)
    return GuardRepository(store, agent).load_guard(str(guard))


def parse_cost_changes(costs: Costs | Mapping[str, float]) -> dict[str, float]:
    """Validate `costs`, and return only the fields that it sets."""
    try:
        return Costs.model_validate(costs).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise InputError(f"costs: {format_validation_error(error)}") from None
