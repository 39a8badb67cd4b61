"""Matches rules against a call that already has a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sayso.gate._storage import Connection
from sayso.gate._storage.calls import CallRow
from sayso.gate._storage.event_log import read_record, read_steps
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread
from sayso.gate.records import DecisionRecord, VerdictRecord
from sayso.guard.policy import Policy
from sayso.guard.policy._locations import PATH_FACT
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import Rule


def match_stored_call(
    store: Store,
    db: Connection,
    call: CallRow,
    args: Mapping[str, Any],
    policies: Sequence[Policy],
    *,
    is_starting: bool = False,
) -> list[Rule | None]:
    """Return the strictest rule of each of `policies`.

    Recorded facts are not evaluated again, except for symbolic links if the call `is_starting`.
    """
    rules = (rule for policy in policies for rule in policy.list_tool_rules(call.tool))
    context = None
    if not all(rule.is_unconditional for rule in rules):
        context = create_call_context(store, db, call, _read_facts(db, call))
        if is_starting:
            context = _discard_link_facts(context)
    return [policy.rule_for(call.tool, args, context) for policy in policies]


def has_link_changed_rule(
    store: Store, db: Connection, call: CallRow, args: Mapping[str, Any], policy: Policy
) -> bool:
    """Return whether `policy` gives `call` another rule with today's links than on the record."""
    context = create_call_context(store, db, call, _read_facts(db, call))
    recorded_context = RuleContext.from_record(context.user, context.formats, context.facts)
    current_context = replace(_discard_link_facts(context), runs_predicates=False)
    recorded_rule = policy.rule_for(call.tool, args, recorded_context)
    return policy.rule_for(call.tool, args, current_context) != recorded_rule


def create_call_context(
    store: Store, db: Connection, call: CallRow, facts: Mapping[str, bool]
) -> RuleContext:
    """In a replay, and in a fork unless the tool is live, rules read nothing but `facts`."""
    thread, formats = (
        get_thread(db, call.thread),
        store.get_config(call.setup).get_formats(call.tool),
    )
    if not thread.has_real_effect(call.tool):
        return RuleContext.from_record(thread.user, formats, facts)
    return RuleContext(thread.user, formats, dict(facts))


def _read_facts(db: Connection, call: CallRow) -> dict[str, bool]:
    """Return the facts of the verdict of `call`, and of its edits."""
    facts = dict(read_record(db, call.thread, call.step, VerdictRecord).grounds.get("facts", {}))
    for step in read_steps(db, call.thread, call.step, kind="decision") if call.replaced else ():
        if isinstance(step.record, DecisionRecord) and step.record.call == call.id:
            facts |= step.record.facts
    return facts


def _discard_link_facts(context: RuleContext) -> RuleContext:
    if not context.reads_file_system:
        return context
    facts = {k: v for k, v in context.facts.items() if not k.startswith(f"{PATH_FACT} ")}
    return replace(context, facts=facts)
