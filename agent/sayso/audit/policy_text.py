"""Describes a stored version of a policy and its tools in English."""

from collections.abc import Iterator

from sayso.gate._storage.store import Store
from sayso.gate.config import AgentConfig
from sayso.gate.limits import validate_name
from sayso.guard.base_model import FrozenModel
from sayso.guard.formatting import format_percent
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Costs


class PolicyText(FrozenModel):
    """The result of `show_policy`. `sections` has the lines under each heading."""

    version: str
    sections: dict[str, tuple[str, ...]]


def show_policy(store: Store, version: str | None = None) -> PolicyText:
    """Describe the policy and the tools that a verdict was made under.

    Args:
        store: A store or a `Bundle`.
        version: The version that a verdict names. The default is that of the latest agent.

    Returns:
        The description, without empty sections.

    Raises:
        NotFound: The store has no such version.
    """
    if version is None:
        config = store.get_latest_config()
    else:
        config = store.get_config(validate_name("a policy's version", version))
    policy = config.policy
    sections = {
        "Agent": (f"{config.agent}, with the model {config.model or 'unnamed'}",),
        "Rules": tuple(_iter_rule_lines(policy)),
        "Limits": tuple(f"{limit}; otherwise {limit.action}" for limit in policy.limits),
        "Guard": tuple(_iter_guard_lines(policy)),
        "Reviews": tuple(_iter_review_lines(policy)),
        "Guidance for the judge": tuple(filter(None, policy.guidance.splitlines())),
        "Tools": tuple(_describe_tool(config, tool) for tool in config.tools),
        "MCP servers whose read-only hints are trusted": policy.trusted_servers,
    }
    return PolicyText(
        version=version or config.version,
        sections={title: lines for title, lines in sections.items() if lines},
    )


def _iter_rule_lines(policy: Policy) -> Iterator[str]:
    for rule in policy.rules:
        yield f"{rule}{', with two approvers' * (rule.approvers > 1)}"
    yield f"A call that no rule matches: {policy.default_action or 'the guard decides'}."


def _iter_guard_lines(policy: Policy) -> Iterator[str]:
    yield f"Costs: {_describe_costs(policy.costs)}"
    for tool, settings in policy.tools.items():
        if settings.costs:
            yield f"Costs of {tool}: {_describe_costs(policy.get_costs(tool))}"
    if policy.wrong_act_limit:
        yield f"At most {format_percent(policy.wrong_act_limit)} of acts may be wrong."
    yield f"Spot checks: at least {format_percent(policy.spot_check_rate)} of would-be acts."
    if policy.shadow:
        yield "Shadow mode: a call that the guard would let act is asked."
    if policy.judge_timeout_seconds:
        yield f"The judge times out after {policy.judge_timeout_seconds:g} s."


def _describe_costs(costs: Costs) -> str:
    thresholds = costs.thresholds
    return (
        f"{', '.join(f'{name} {cost:g}' for name, cost in costs)}. A call escalates under "
        f"p_allow {thresholds.escalate:.4g}, and may act from {thresholds.act:.4g}."
    )


def _iter_review_lines(policy: Policy) -> Iterator[str]:
    yield f"Escalations are decided by {', '.join(policy.reviewers) or 'anyone but the owner'}."
    if seconds := policy.expiry.ask_seconds:
        yield f"An unanswered ask is escalated after {seconds:,.10g} s."
    if seconds := policy.expiry.escalate_seconds:
        yield f"An unanswered escalation is rejected after {seconds:,.10g} s."


def _describe_tool(config: AgentConfig, tool: str) -> str:
    spec, settings = config.tools[tool], config.policy.get_tool_policy(tool)
    parts = [f"{tool}({', '.join(spec.parameters.get('properties', ()))})"]
    parts += ["idempotent"] if settings.idempotent else []
    parts += [f"timeout {settings.timeout_seconds:g} s"] if settings.timeout_seconds else []
    parts += [f"{path} is secret" for path in settings.secret]
    parts += [f"{path} has the format {name}" for path, name in settings.formats.items()]
    return "; ".join(parts)
