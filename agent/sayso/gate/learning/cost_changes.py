"""Reports whether other costs would need a new certificate."""

from collections.abc import Iterator

from sayso.gate._storage.store import Store
from sayso.gate.learning.status import ToolStatus, status
from sayso.guard.formatting import format_percent
from sayso.guard.policy.costs import Costs


def list_certificate_needs(store: Store, costs: Costs, agent: str | None = None) -> list[str]:
    """Compare the certificates in force with what other costs would require.

    Args:
        store: The store to read.
        costs: Replaces the policy's overall costs that it sets explicitly.
        agent: The agent's name. The default is the agent that started most recently.

    Returns:
        A sentence for each certified tool that would need a new certificate.
    """
    pairs = zip(status(store, agent).tools, status(store, agent, costs=costs).tools, strict=True)
    return [need for current, changed in pairs for need in _iter_tool_needs(current, changed)]


def _iter_tool_needs(current: ToolStatus, changed: ToolStatus) -> Iterator[str]:
    if current.why_not is not None:
        return
    change = f"from {format_percent(current.limit)} to {format_percent(changed.limit)}"
    if changed.why_not is not None:
        yield (
            f"{current.tool} would need a new certificate, because its limit on wrong acts falls "
            f"{change}. Until it has one, each of its calls goes to a person."
        )
    elif changed.limit > current.limit:
        threshold = min(t for t in (changed.threshold, changed.judge_threshold) if t is not None)
        if threshold > 1 - changed.limit:
            yield (
                f"{current.tool} would need a new certificate to use a limit that rises {change}. "
                f"Until it has one, it acts only from p_allow {threshold:.4g}."
            )
