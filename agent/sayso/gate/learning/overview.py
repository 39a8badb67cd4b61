"""Summarizes how many calls ran without a review, by whose authority and at what risk."""

from collections.abc import Iterator

from sayso.gate._storage.call_totals import count_calls_by_category
from sayso.gate._storage.store import Store
from sayso.guard.base_model import FrozenModel
from sayso.guard.formatting import format_count

_MAX_CALL_COUNT = 10_000
_RISK_BY_AUTHORITY = {
    "rule": "No bound: the policy's author vouches for them.",
    "grant": "No bound: a person approved such a call, and can revoke the grant.",
}


class UnattendedCalls(FrozenModel):
    """The calls that one authority let act.

    Attributes:
        authority: `rule`, `grant` or `certificate`.
        flagged: How many of `calls` a person flagged as wrong afterwards.
        risk: A sentence on the bound on wrong acts that is in force now.
    """

    authority: str
    calls: int
    flagged: int
    risk: str


class CallOverview(FrozenModel):
    """The routes of the latest 10,000 calls outside forks. A spot check counts as `asked`.

    Attributes:
        calls: The sum of `saved`, `asked`, `escalated` and `blocked`.
        saved: The interruptions saved, which is the sum of the calls in `unattended`.
        blocked: The calls that a rule, a limit or validation refused.
    """

    calls: int
    saved: int
    unattended: tuple[UnattendedCalls, ...]
    asked: int
    escalated: int
    blocked: int

    def format_share(self, count: int) -> str:
        """Format `count` as a share of `calls`, without rounding it to 0% or 100%."""
        if count in (0, self.calls):
            return "100%" if count else "0%"
        share = count / self.calls
        return "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"

    def iter_lines(self) -> Iterator[str]:
        """Yield the overview as lines of text, or nothing if there is no call."""
        if not self.calls:
            return
        yield (
            f"Interruptions saved: {self.saved:,} of the last {format_count(self.calls, 'call')} "
            f"({self.format_share(self.saved)}). Of the others, {self.asked:,} asked, "
            f"{self.escalated:,} escalated and {self.blocked:,} blocked."
        )
        for group in self.unattended:
            if group.calls:
                yield (
                    f"  By {group.authority}: {group.calls:,} ({self.format_share(group.calls)}), "
                    f"{group.flagged:,} flagged as wrong. {group.risk}"
                )


def load_call_overview(store: Store, agent: str, certified_risk: str) -> CallOverview:
    """Count the calls of `agent`. `certified_risk` is the `risk` of the certificate."""
    with store.read() as db:
        counts = count_calls_by_category(db, agent, _MAX_CALL_COUNT)
    risks = _RISK_BY_AUTHORITY | {"certificate": certified_risk}
    unattended = []
    for authority, risk in risks.items():
        count, flagged_count = counts.get(authority, (0, 0))
        unattended.append(
            UnattendedCalls(authority=authority, calls=count, flagged=flagged_count, risk=risk)
        )
    totals = {category: count for category, (count, _) in counts.items()}
    return CallOverview(
        calls=sum(totals.values()),
        saved=sum(group.calls for group in unattended),
        unattended=tuple(unattended),
        asked=totals.get("ask", 0),
        escalated=totals.get("escalate", 0),
        blocked=totals.get("block", 0),
    )
