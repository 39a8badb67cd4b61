"""The state that persists between learning rounds. The field names are stored as JSON keys."""

from typing import Any, Literal

from pydantic import Field, model_validator

from sayso.guard._judge_calibration import JudgeCalibration
from sayso.guard._permission import NO_GUARD_REASON, Permission, get_permission, get_scope_name
from sayso.guard.base_model import FrozenModel
from sayso.guard.certificate import Certificate
from sayso.guard.policy import Policy

FIRST_FIT_LABEL_COUNT = 30
RAISED_CHECK_RATE = 0.5
"""The spot-check rate while drift is suspected."""
OUTDATED_REASON = (
    "The guard was fitted by an earlier version of sayso, and never had to reject corrupted calls."
)


class TrialProgress(FrozenModel):
    """The progress of the test that is expected to pass next.

    Attributes:
        labels: The number of answers since the trial started.
        calls: The number of calls that would have acted, and that the test counts.
        units: The number of units in `calls`: threads, and blocks of turns in long threads.
        wrong: Of `calls`, those that were rejected or flagged.
        limit: The limit on the wrong-act rate.
        waiting: The number of pending reviews, if they are enough to block certification.
        answers: The estimated number of further answers required, if none is for a wrong act.
    """

    labels: int = 0
    calls: int = 0
    units: int = 0
    wrong: int = 0
    limit: float = 0.0
    waiting: int = 0
    answers: int | None = None


class Trial(FrozenModel):
    """The sequential test of a sequence of scorers, or of a judge.

    Attributes:
        since: The trial uses the samples with a higher id.
        terms: The result of `compute_policy_digest` when the trial started.
        definitions: The digest of each tool that needs no retest, or "" if it is unknown.
        models: The agent models that need no retest.
        progress: None if every scope is certified.
        model_retests: For each agent model in a retest, the estimated number of further answers.
        tool_retests: Likewise for each new or changed tool.
        failing_tools: The tools that are excluded for a wrong-act rate clearly over the limit.
    """

    since: int
    terms: str
    definitions: dict[str, str] = Field(default_factory=dict)
    models: tuple[str, ...] = ()
    progress: TrialProgress | None = TrialProgress()
    model_retests: dict[str, int] = Field(default_factory=dict)
    tool_retests: dict[str, int] = Field(default_factory=dict)
    failing_tools: tuple[str, ...] = ()


class ScorerTrial(Trial):
    """A trial that continues across refits.

    Attributes:
        guard: The version of the latest fit, which scores new samples.
        fitted_after: The retest of `guard` uses the samples with a higher id.
        failures: The number of consecutive earlier fits that failed their retest.
        retest_calls: The estimated number of further calls that the retest of `guard` requires.
        costlier: Whether `guard` passed its retest, but would ask much more than the active guard.
    """

    guard: str
    fitted_after: int
    failures: int = 0
    retest_calls: int | None = None
    costlier: bool = False


class ToolProbes(FrozenModel):
    """A judge's (argument, probability) for corrupted copies of one tool's approved calls.

    `approvals` is the number of approved calls when the last copies were read.
    """

    digest: str
    approvals: int
    readings: tuple[tuple[str, float], ...]


class JudgeTrial(Trial):
    """The trial of one judge, with its results.

    Attributes:
        judge: The `JudgeReading.judge` of its readings.
        withdrawn: The reason, if the certificate was withdrawn.
        watched: The drift monitor uses the judge's acts with a higher id.
        unproven_tools: For each tool on which the judge has not shown that it tells right from
            wrong, the arguments whose corruptions it accepted. They are empty if none was read.
    """

    judge: str
    calibration: JudgeCalibration = JudgeCalibration()
    certificate: Certificate | None = None
    withdrawn: str | None = None
    watched: int = 0
    probes: dict[str, ToolProbes] = Field(default_factory=dict)
    unproven_tools: dict[str, tuple[str, ...]] = Field(default_factory=dict)


class LearningState(FrozenModel):
    """The active guard with its certificate and trial, and the trial of the latest judge.

    Attributes:
        withdrawn: The reason, if the certificate was withdrawn.
        watched: The drift monitor uses the scorer's acts with a higher id.
        installed_after: The active guard descends by refits from the guards of all later samples.
        suspicious: Whether the drift monitor has raised the spot-check rate.
        refit_at: The label count at which the next refit is due.
        failed_holdouts: The number of imported holdout sets that failed. They share one risk.
    """

    format: Literal[2] = 2
    guard: str | None = None
    certificate: Certificate | None = None
    withdrawn: str | None = None
    pinned: bool = False
    watched: int = 0
    installed_after: int = 0
    suspicious: bool = False
    trial: ScorerTrial | None = None
    judge: JudgeTrial | None = None
    refit_at: int = FIRST_FIT_LABEL_COUNT
    failed_holdouts: int = 0

    @model_validator(mode="before")
    @classmethod
    def _upgrade_format_1(cls, data: Any) -> Any:
        """Drop the trial of format 1, which tested a single guard, and its risk budget."""
        if not isinstance(data, dict) or data.get("format") != 1:
            return data
        return {k: v for k, v in data.items() if k not in ("format", "trial", "boost", "budget")}

    @property
    def versions_in_use(self) -> list[str]:
        """The versions of the active guard and of the latest fit."""
        return [version for version in (self.guard, self.trial and self.trial.guard) if version]

    def get_judge_trial(self, judge: str | None) -> JudgeTrial | None:
        """Return the trial of `judge`, or None if no round has seen that judge yet."""
        return self.judge if self.judge and self.judge.judge == judge else None

    def get_certified_judge(self, judge: str | None) -> str | None:
        """Return `judge` if it has a certificate. A scorer behind a judge acts only then."""
        trial = self.get_judge_trial(judge)
        return judge if trial and trial.certificate else None

    def get_permission(
        self,
        tool: str,
        model: str,
        policy: Policy,
        *,
        tool_digest: str | None,
        judge: str | None = None,
    ) -> Permission:
        """Check a call against the scorer's certificate, or return the reason that it has none."""
        if self.certificate is None and self.withdrawn:
            return Permission.deny(f"The certificate was withdrawn: {self.withdrawn}")
        if self.certificate is None and not self.guard:
            return Permission.deny(NO_GUARD_REASON)
        judge = self.get_certified_judge(judge)
        return get_permission(
            self.certificate, tool, model, policy, tool_digest=tool_digest, judge=judge
        )

    def get_judge_permission(
        self, judge: str, tool: str, model: str, policy: Policy, *, tool_digest: str | None
    ) -> Permission:
        """Check a call against the certificate of `judge`, or return why it has none."""
        trial = self.get_judge_trial(judge)
        if trial and trial.certificate:
            # Only a scorer finds the unfamiliar calls that a judge may not settle.
            if self.guard is None:
                return Permission.deny(NO_GUARD_REASON)
            return get_permission(
                trial.certificate, tool, model, policy, tool_digest=tool_digest, judge=judge
            )
        if trial and trial.withdrawn:
            return Permission.deny(f"The judge's certificate was withdrawn: {trial.withdrawn}")
        return Permission.deny("The judge has no certificate, so it may not act alone.")

    def get_judge_calibration(self, judge: str) -> JudgeCalibration:
        trial = self.get_judge_trial(judge)
        return trial.calibration if trial else JudgeCalibration()

    def list_certificates(self) -> list[Certificate]:
        """Return the certificates of the scorer and of the latest judge."""
        judge_certificate = self.judge.certificate if self.judge else None
        return list(filter(None, (self.certificate, judge_certificate)))

    def get_check_rate(self, tool: str, policy: Policy, judge: str | None = None) -> float:
        """Return the minimum probability of a review among the calls in the scope of `tool`."""
        certified_scopes = (
            get_scope_name(name, policy)
            for certificate in self.list_certificates()
            for scope in certificate.scopes
            if scope.judge in (None, self.get_certified_judge(judge))
            for name in scope.tools
        )
        if policy.shadow or get_scope_name(tool, policy) not in certified_scopes:
            return 1.0
        return max(policy.spot_check_rate, RAISED_CHECK_RATE * self.suspicious)
