"""The past calls that a learning round reads. A store and a simulation both implement this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from sayso.guard._route_selection import find_evidence_denial
from sayso.guard.policy.costs import Route
from sayso.guard.verdict import Score

MAX_WINDOW_SIZE = 20_000
"""The maximum number of samples in a trial or in the drift monitor's window."""


@dataclass(frozen=True, slots=True)
class SampledCall:
    """A call that matched no rule, and its label.

    Attributes:
        id: The sample id, which increases over time.
        base_route: The route before a spot check or shadow mode.
        ask_probability: The probability that the call was sent to a person.
        check_rate: The minimum `ask_probability` in the call's scope at the time.
        allowed: The reviewer's decision, or None if there is none.
        flagged_after_id: The id of the latest sample when the call was flagged.
        guard_version: The guard that scored the call. A history without rollbacks may omit it.
        turn: Identifies the user's turn within `thread`.
        tool_digest: The digest of the tool's description and schema, or "" if they are unknown.
        judge: The version of the agent's judge, whether or not it read the call.
        judge_probability: The judge's uncalibrated reading, if it read the call.
        judge_may_act: Whether the call has a reading, and `find_judge_denial` found no denial.
    """

    id: int
    thread: str
    tool: str
    model: str
    base_route: Route
    ask_probability: float = 1.0
    check_rate: float = 1.0
    allowed: bool | None = None
    is_flagged: bool = False
    is_pending: bool = False
    flagged_after_id: int = 0
    guard_version: str | None = None
    turn: str = ""
    tool_digest: str = ""
    judge: str | None = None
    judge_probability: float | None = None
    judge_may_act: bool = False

    @property
    def is_wrong(self) -> bool:
        """Whether a person rejected or flagged the call."""
        return self.is_flagged or self.allowed is False

    @property
    def is_scorer_act(self) -> bool:
        """Whether the scorer, and not the judge, gave the base route `act`."""
        return self.base_route == "act" and self.judge_probability is None


class ShadowScore(NamedTuple):
    """A guard's score for a past call. `may_act` is False if its evidence denies acting."""

    p_allow: float
    may_act: bool

    @classmethod
    def from_score(cls, score: Score) -> Self:
        may_act = score.p_allow is not None and find_evidence_denial(score.evidence) is None
        return cls(score.p_allow or 0.0, may_act)


class Probe(NamedTuple):
    """A judge's reading of an approved call in which `argument` was corrupted."""

    argument: str
    probability: float


class SampleHistory(Protocol):
    def get_last_sample_id(self) -> int:
        """Return the id of the latest sample, or 0."""

    def list_samples(self, after_id: int) -> Sequence[SampledCall]:
        """Return the samples with an id above `after_id`, oldest first."""

    def count_labels(self) -> int:
        """Return the number of labels that are available for training."""

    def fit_guard(self, max_sample_id: int) -> str:
        """Fit and save a guard without the samples after `max_sample_id`. Return its version."""

    def score_samples(
        self, guard_version: str, samples: Sequence[SampledCall]
    ) -> Sequence[ShadowScore]:
        """Return the first score of each of `samples`. The saved guard scores those with none."""

    def is_guard_outdated(self, guard_version: str) -> bool:
        """Return `Scorer.is_outdated` of a saved guard."""

    def get_unchecked_arguments(self, guard_version: str) -> Mapping[str, Sequence[str]]:
        """Return `Scorer.unchecked_arguments` of a saved guard."""

    def probe_judge(self, judge: str, samples: Sequence[SampledCall]) -> Sequence[Probe] | None:
        """Have `judge` read corrupted copies of `samples`, which are approved calls of one tool.

        The result is empty if the judge is unavailable now, and None if its readings are recorded
        ones, so that it can never be asked.
        """
