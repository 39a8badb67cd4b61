"""What an agent's judge has cost, and what the cascade has saved."""

from sayso.gate._storage.judge_usage import find_judge_counts
from sayso.gate._storage.store import Store
from sayso.guard.base_model import FrozenModel
from sayso.guard.formatting import format_count


class JudgeUsage(FrozenModel):
    """The totals of an agent's judge. Tokens are as its provider reported them.

    Attributes:
        calls: How often the judge was asked, including failures and tests on corrupted calls.
        failures: How many of `calls` failed or timed out.
        input_tokens: The size of all prompts.
        output_tokens: The size of all replies.
        saved_calls: How many tool calls the cascade routed without the judge.
        saved_tokens: An estimate: `saved_calls` times the mean tokens of a call.
    """

    calls: int
    failures: int
    input_tokens: int
    output_tokens: int
    saved_calls: int
    saved_tokens: int

    @property
    def summary(self) -> str:
        """The totals in two sentences."""
        tokens = self.input_tokens + self.output_tokens
        failures = f" ({self.failures:,} failed)" if self.failures else ""
        used = f" and {format_count(tokens, 'token')}" if tokens else ""
        saved = (
            f" and about {format_count(self.saved_tokens, 'token')}" if self.saved_tokens else ""
        )
        return (
            f"The judge used {format_count(self.calls, 'call')}{failures}{used}. "
            f"The cascade saved {format_count(self.saved_calls, 'call')}{saved}."
        )


def get_judge_usage(store: Store, agent: str) -> JudgeUsage | None:
    """Return the usage of the judge of `agent`, or None if it never had one."""
    with store.read() as db:
        if (counts := find_judge_counts(db, agent)) is None:
            return None
    tokens = counts.input_tokens + counts.output_tokens
    return JudgeUsage(
        calls=counts.calls,
        failures=counts.failures,
        input_tokens=counts.input_tokens,
        output_tokens=counts.output_tokens,
        saved_calls=counts.skipped,
        saved_tokens=counts.skipped * tokens // max(1, counts.calls),
    )
