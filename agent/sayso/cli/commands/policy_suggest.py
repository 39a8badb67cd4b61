"""`sayso policy suggest`: propose rules from past decisions."""

from typing import Annotated

import typer

from sayso.cli.commands.guard_options import AgentOption, open_guard_manager
from sayso.cli.options import AppOption, JsonOption, PolicyOption, StoreOption
from sayso.cli.output import print_json, print_lines


def suggest_policy_rules(
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    policy: PolicyOption = None,
    min_count: Annotated[int, typer.Option(min=1, help="Approvals that a rule needs.")] = 5,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most rules to print.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Propose allow rules from live and imported labels, as TOML.

    Calls that the agent's policy, or --policy, already decides are left out.
    """
    from sayso.gate.learning.suggestions import suggest_agent_rules
    from sayso.guard import Policy
    from sayso.guard.suggestions import iter_suggestion_lines

    base_policy = Policy.load(policy) if policy else None
    with open_guard_manager(app, store, agent) as manager:
        result = suggest_agent_rules(
            manager.repository, base_policy, min_count=min_count, limit=limit
        )
    if as_json:
        print_json(result.model_dump(mode="json", exclude_none=True))
    else:
        print_lines(*iter_suggestion_lines(result))
