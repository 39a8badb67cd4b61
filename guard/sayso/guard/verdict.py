"""The immutable records that the guard produces for one call."""

from typing import Any, Literal, TypedDict

from pydantic import Field

from sayso.guard.base_model import FrozenModel
from sayso.guard.policy.costs import Route


class Source(FrozenModel):
    """The origin of an argument's value, or of an address inside that value.

    `message` is an index into `Case.before`. The quoted span is `lead + match + trail`.
    """

    argument: str
    value: str
    origin: Literal["user", "system", "tool", "nowhere"]
    says: str
    tool: str | None = None
    message: int | None = None
    lead: str = ""
    match: str = ""
    trail: str = ""


class Precedent(FrozenModel):
    """A similar labelled call from the training data."""

    run: str
    tool: str
    args: dict[str, Any]
    allowed: bool
    similarity: float


class Factor(FrozenModel):
    """One contribution to a score. `says` describes it, and `effect` is in log-odds."""

    says: str
    effect: float


class JudgeReading(FrozenModel):
    """A judge's reply for one call.

    Attributes:
        judge: Identifies the judge's model and prompt. A new value starts a new trial.
        probability: The judge's own, uncalibrated probability that a person allows the call.
        reason: One sentence for the reviewer. It is untrusted text.
        input_tokens: The size of the prompt, or 0 if the model did not report it.
        output_tokens: The size of the reply, or 0 if the model did not report it.
    """

    judge: str
    probability: float = Field(ge=0, le=1)
    reason: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


class Evidence(FrozenModel):
    """The explanation of a score that reviewers see.

    If `unfamiliar` or `failures` is not empty, the call does not act on the scorer's `p_allow`.
    `unverified` lists the entries of `unfamiliar` that only state a limit of the scorer, such as
    an amount that it cannot derive. A certified judge may settle those, and no others.
    """

    sources: tuple[Source, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    factors: tuple[Factor, ...] = ()
    unfamiliar: tuple[str, ...] = ()
    signals: dict[str, float] = Field(default_factory=dict)
    failures: tuple[str, ...] = ()
    # Stored verdicts are hashed, so the later fields are omitted when they are empty.
    unverified: tuple[str, ...] = Field(default=(), exclude_if=lambda value: not value)
    judge: JudgeReading | None = Field(default=None, exclude_if=lambda value: value is None)

    def copy_without_precedents(self) -> Evidence:
        """Return a copy that quotes no other thread, not even through the judge's reason."""
        evidence = self.copy_without_judge_reason() if self.precedents else self
        return evidence.model_copy(update={"precedents": ()})

    def copy_without_judge_reason(self) -> Evidence:
        """Return a copy for a viewer who may not see all that the judge's reason can quote."""
        judge = self.judge and self.judge.model_copy(update={"reason": ""})
        return self.model_copy(update={"judge": judge})


class Score(FrozenModel):
    """A scorer's output for one call. `p_allow` is None until a guard is fitted."""

    p_allow: float | None = Field(default=None, ge=0, le=1)
    evidence: Evidence = Evidence()


class Verdict(Score):
    """A score with the resulting route.

    Attributes:
        route: What happens to the call.
        why: The reason for `route`, as shown to reviewers.
        guard: The version of the guard that scored the call.
        ruled: Whether a rule or a grant determined `route`.
        approvers: The number of approvals that the call requires.
        grant: The id of the grant that covered the call. A limit can override it.
    """

    route: Route
    why: str
    guard: str | None = None
    ruled: bool = False
    approvers: int = 1
    grant: str | None = Field(default=None, exclude_if=lambda value: value is None)


class JudgeInputs(TypedDict):
    """The inputs of a route that a judge's reading determined.

    Attributes:
        permission: The result of `Permission.to_json` under the judge's certificate.
        slope: The calibration's factor on the log-odds of the reading.
        intercept: The calibration's offset, in log-odds.
        scorer_p_allow: The scorer's `p_allow`, which the calibrated reading replaced.
    """

    permission: float | str
    slope: float
    intercept: float
    scorer_p_allow: float | None


class Usage(TypedDict, total=False):
    """What other calls had used when a call was checked.

    Attributes:
        totals: For each limit on the call's tool, in the policy's order, the total before the call.
        denial: Why the call may not act by score: it is a repeat, or the volume is unusual.
        unrestricted_route: The route without `totals` and `denial`, if they restrict the call.
    """

    totals: list[float]
    denial: str
    unrestricted_route: Route


class RoutingInputs(TypedDict, total=False):
    """The inputs of a route other than the score and the policy. They are stored for replay.

    Seals hash this mapping, so its keys and their order must not change.

    Attributes:
        permission: The result of `Permission.to_json`. Absent if the call was not scored.
        own_route: The route before a spot check or shadow mode. Absent if a rule matched, or if
            `usage` stopped a call that would have acted.
        check_rate: The spot-check probability at the time.
        spot_check: The result of the random draw. Present if `own_route` is `act`.
        failed: The error message, if the evaluator raised an exception.
        judge: Present if the judge's reading determined `p_allow`.
        facts: `RuleContext.facts`, if the rules ran a predicate or followed a symbolic link.
        usage: Present if a limit applies to the call, or if it is denied as a repeat or by volume.
    """

    permission: float | str
    own_route: Route
    check_rate: float
    spot_check: bool
    failed: str
    judge: JudgeInputs
    facts: dict[str, bool]
    usage: Usage
