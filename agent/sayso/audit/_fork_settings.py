"""The settings that are stored with a fork, and the notes on costs that had no effect in it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, ValidationError

from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow
from sayso.gate.errors import StoreDamaged
from sayso.gate.records import Step, VerdictRecord
from sayso.guard._route_selection import ASK_REASON
from sayso.guard.base_model import FrozenModel
from sayso.guard.certificate import Certificate
from sayso.guard.errors import InputError
from sayso.guard.policy import Policy

_COST_NOTE_PREFIX = "The new costs could not apply"


class ForkSettings(FrozenModel):
    """How a fork runs, in every process.

    Attributes:
        user: The user of the original thread, as rules and the scorer see it.
        copied: The number of steps that were copied from the parent.
        conversation: The copied steps that form the model's input.
        setup: The version of the fork's `AgentConfig`.
        guard: The version of the guard at the fork point, or of the auditor's if `guard_chosen`.
        costs_chosen: Whether the costs in `setup` are the auditor's.
        certificate: That of the auditor's guard.
        results: The auditor's replacement results, by call id.
        model: The name of a live model. None means that the recorded replies are repeated.
    """

    format: Literal[1] = 1
    by: str | None = None
    user: str = Field(default="", exclude_if=lambda value: not value)
    copied: int
    conversation: tuple[int, ...]
    setup: str
    guard: str | None = None
    guard_chosen: bool = False
    costs_chosen: bool = False
    certificate: Certificate | None = None
    results: dict[str, str] = Field(default_factory=dict)
    model: str | None = None
    live_tools: tuple[str, ...] = ()


def parse_fork_settings(thread: ThreadRow) -> ForkSettings:
    if thread.parent is None:
        raise InputError(f'thread "{thread.id}" is not a fork; resume it with its agent')
    try:
        return ForkSettings.model_validate_json(thread.fork or "")
    except ValidationError:
        message = f'the settings of fork "{thread.id}" are damaged, or have a newer format'
        raise StoreDamaged(message) from None


def explain_unapplied_costs(
    store: Store, thread: ThreadRow, masked_steps: Sequence[Step]
) -> list[str]:
    """For a fork with new costs, return a note on each call whose route they did not determine."""
    if thread.parent is None or thread.fork is None:
        return []
    if not (settings := parse_fork_settings(thread)).costs_chosen:
        return []
    policy, copied = store.get_config(settings.setup).policy, settings.copied
    verdicts = {s.id: s.record for s in masked_steps if isinstance(s.record, VerdictRecord)}
    fork_records = (s.record for s in masked_steps[:copied] if s.id == thread.parent_step)
    forked_call_id = getattr(next(fork_records, None), "call", None)
    notes = []
    for step, record in verdicts.items():
        reason = None
        if step > copied:
            reason = _explain_unapplied_route(record, policy)
        elif record.call == forked_call_id:
            reason = f"it was judged before the fork point. Fork at step {step} instead."
        if reason is not None:
            notes.append(f"{_COST_NOTE_PREFIX} to {record.tool} at step {step}: {reason}")
    if not notes and max(verdicts, default=0) <= copied:
        reason = "no call was judged after the fork point. Fork at a verdict."
        notes.append(f"{_COST_NOTE_PREFIX}: {reason}")
    return notes


def _explain_unapplied_route(record: VerdictRecord, policy: Policy) -> str | None:
    """Return why the overall costs of `policy` did not determine the route, or None if they did."""
    verdict = record.verdict
    if record.turned_back:
        return f"it never reached the guard. {verdict.why}"
    if verdict.ruled:
        return f"a {'grant' if verdict.grant else 'rule'} decided it. {verdict.why}"
    if verdict.p_allow is None:
        return "no guard scored it, and costs only set thresholds on p_allow."
    if policy.get_tool_policy(record.tool).costs is not None:
        return "the policy gives that tool its own costs."
    cheapest_route = policy.costs.thresholds.select_route(verdict.p_allow)
    if cheapest_route == verdict.route:
        return None
    cause = verdict.why
    if cause == ASK_REASON:
        cause = "It is under the certified threshold, a spot check, or in shadow mode."
    return f"they favour {cheapest_route}, but the route is {verdict.route}. {cause}"
