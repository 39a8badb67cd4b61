"""Derives ledger entries from the stored calls, for limits that did not exist when they ran."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from sayso.gate._storage.store import Store
from sayso.gate._storage.usage import ClearedCallRow, insert_missing_entries, iter_cleared_calls
from sayso.gate._validation.arguments import get_argument_defaults
from sayso.gate.config import AgentConfig
from sayso.guard._usage.charges import build_limit_entries, list_charges
from sayso.guard._usage.ledger import Entry
from sayso.guard.policy.limits import Limit


def backfill_new_limits(store: Store, config: AgentConfig) -> None:
    """Count the earlier calls towards each limit that the agent's last configuration lacks."""
    if not config.policy.limits:
        return
    known_limits = store.get_latest_config(config.agent).policy.limits
    if limits := [limit for limit in config.policy.limits if limit not in known_limits]:
        with store.read() as db:
            since = time.time() - get_longest_window_seconds(limits)
            rows = list(iter_cleared_calls(db, config.agent, since))
        entries = list(iter_limit_entries(store, limits, config.agent, rows))
        with store.write() as db:
            insert_missing_entries(store, db, entries)


def get_longest_window_seconds(limits: Sequence[Limit]) -> float:
    return max(limit.window_seconds or math.inf for limit in limits)


def iter_limit_entries(
    store: Store, limits: Sequence[Limit], agent: str, rows: Sequence[ClearedCallRow]
) -> Iterator[Entry]:
    for row in rows:
        if any(limit.applies_to_tool(row.tool) for limit in limits) and may_take_effect(row):
            args, user = read_full_arguments(store, row), row.owner_key or ""
            charges = list_charges(limits, agent, row.thread, user, row.tool, args)
            yield from build_limit_entries(charges, row.id, row.thread, row.at)


def may_take_effect(row: ClearedCallRow) -> bool:
    """Return False if the tool reported an error, which states that it had no effect."""
    result = json.loads(row.result or "{}")
    return not (result.get("state") == "done" and result.get("error"))


def read_full_arguments(store: Store, row: ClearedCallRow) -> dict[str, Any]:
    defaults = get_argument_defaults(store.get_config(row.setup).tools[row.tool])
    arguments: dict[str, Any] = defaults | json.loads(row.args)
    return arguments
