"""Certificates: statistical evidence that a guard's wrong-act rate is under a limit."""

import math
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from sayso.guard.base_model import FrozenModel
from sayso.guard.formatting import format_count, format_percent
from sayso.guard.policy.rules import Rule

CONFIDENCE = 0.95


class Scope(FrozenModel):
    """A set of tools that were tested together, and the sample on which they passed.

    Attributes:
        tools: The names of the covered tools.
        alone: Whether this is one tool with per-tool costs, tested separately.
        limit: The upper bound on the wrong-act rate, with each thread counted once.
        threshold: The lowest `p_allow` for which the bound holds.
        threads: The number of threads in the sample.
        calls: The number of calls in the sample. All have labels, except acts of a judge.
        wrong: The number of those calls that were rejected.
        method: `holdout` tests one scorer. `sequential` tests the successive fits of a trial, each
            on later calls, and `threads` then also counts blocks of turns in long threads.
        judge: If set, the scope holds only while the agent has the judge of this version. In a
            scorer's certificate, `limit` then bounds the wrong acts that it adds to the judge's.
    """

    tools: tuple[str, ...]
    alone: bool = False
    limit: float = Field(gt=0, le=1)
    threshold: float = Field(ge=0, le=1)
    threads: int = Field(ge=0)
    calls: int = Field(ge=0)
    wrong: int = Field(ge=0)
    method: Literal["holdout", "sequential"] = Field(
        default="holdout", exclude_if=lambda value: value == "holdout"
    )
    judge: str | None = Field(default=None, exclude_if=lambda value: value is None)


class Certificate(FrozenModel):
    """The tools, agent models and rules under which one guard may act without a review.

    `definitions` maps a tool name to the digest of its description and schema, if they are known.
    """

    confidence: float = CONFIDENCE
    scopes: tuple[Scope, ...]
    models: tuple[str, ...]
    rules: tuple[Rule, ...] = ()
    definitions: dict[str, str] = Field(default_factory=dict)

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the tools in all scopes."""
        return tuple(tool for scope in self.scopes for tool in scope.tools)

    def describe_scopes(self, *, is_judge: bool = False) -> Iterator[str]:
        """Yield one line of text for each scope, then one that lists the agent models.

        Args:
            is_judge: Whether this is the certificate of a judge, and not of a scorer.

        Yields:
            Sentences for a person to read.
        """
        for scope in self.scopes:
            subject = "The judge is certified" if is_judge else "Certified"
            claim = "are wrong, counting each thread once"
            sample = f"from {format_count(scope.threads, 'thread')}"
            if scope.method == "sequential":
                claim = "were wrong" + " and not the judge's" * (bool(scope.judge) > is_judge)
                claim += ", on average over its trial"
                sample += " or blocks of turns"
            yield (
                f"{subject} for {', '.join(scope.tools)}: at p_allow ≥ {scope.threshold:.4g}, at "
                f"most {format_percent(scope.limit)} of acts {claim}, with {self.confidence:.0%} "
                f"confidence. Its sample: {scope.wrong:,} wrong in "
                f"{format_count(scope.calls, 'call')} {sample}."
            )
        yield f"Agent models covered: {', '.join(name or '(unnamed)' for name in self.models)}."


def compute_min_thread_count(limit: float, risk: float = 1 - CONFIDENCE) -> int:
    """Compute the size of the smallest holdout sample that can be certified.

    Args:
        limit: The limit on the wrong-act rate.
        risk: The allowed probability of a false certificate.

    Returns:
        The number of threads required if none has a wrong act.
    """
    return math.ceil(math.log(risk) / math.log1p(-min(max(limit, 1e-12), 1 - 1e-12)))
