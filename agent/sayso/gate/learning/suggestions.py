"""Suggests rules from an agent's live and imported labels."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

from sayso.gate._storage import Connection
from sayso.gate._storage.labels import LabelRow, list_training_labels
from sayso.gate._storage.threads import get_thread_user
from sayso.gate._validation.arguments import get_argument_defaults
from sayso.gate.config import AgentConfig
from sayso.gate.learning._examples import load_imported_runs
from sayso.gate.learning.repository import GuardRepository
from sayso.guard.policy import Policy
from sayso.guard.suggestions import ReviewedCall, RuleSuggestions, suggest_rules


def suggest_agent_rules(
    repository: GuardRepository,
    policy: Policy | None = None,
    *,
    min_count: int = 5,
    limit: int = 20,
) -> RuleSuggestions:
    """Propose allow rules for an agent. Nothing is written.

    Args:
        repository: Identifies the store and the agent.
        policy: The policy to extend. The default is the agent's current one.
        min_count: The number of approved calls that a rule must add to the better rules.
        limit: The maximum number of rules.

    Returns:
        The rules, each with the interruptions that it would have saved and the refusals that it
        would have passed. They name only the agent's current tools, if it has any.
    """
    config = repository.get_config()
    with repository.store.read() as db:
        calls = list(_iter_live_calls(db, repository.agent))
        runs = load_imported_runs(db, repository.agent)
    calls += [
        ReviewedCall(example.case.call.tool, example.case.call.args, example.allowed)
        for run in runs
        for example in run.examples()
    ]
    calls = list(filter(None, (_adapt_call_to_config(call, config) for call in calls)))
    policy = policy or config.policy
    return suggest_rules(calls, policy, config.input_schemas, min_count=min_count, limit=limit)


def _iter_live_calls(db: Connection, agent: str) -> Iterator[ReviewedCall]:
    """Yield each version of each call once. A rejection or a flag overrides any approval."""
    labels_by_version = defaultdict[tuple[str, str], list[LabelRow]](list)
    for label in (row.label for row in list_training_labels(db, agent, None)):
        labels_by_version[label.call, label.args].append(label)
    get_user = cache(partial(get_thread_user, db))
    for (_, args), labels in labels_by_version.items():
        yield ReviewedCall(
            labels[0].tool,
            json.loads(args),
            allowed=all(label.allowed for label in labels),
            was_interruption=any(label.source == "decision" and not label.edit for label in labels),
            user=get_user(labels[0].thread),
        )


def _adapt_call_to_config(call: ReviewedCall, config: AgentConfig) -> ReviewedCall | None:
    """Add defaults and mask secrets as `config` does. Return None if it has no such call."""
    args = dict(call.args)
    if (spec := config.tools.get(call.tool)) is not None:
        if args.keys() - spec.parameters.get("properties", args).keys():
            return None
        args = get_argument_defaults(spec) | args
    elif config.tools:
        return None
    return call._replace(args=config.create_mask().mask_arguments(call.tool, args))
