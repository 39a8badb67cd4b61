"""An in-memory `SampleHistory` whose scorers and judge are given as numbers."""

import math
import random
from collections.abc import Callable, Sequence

from sayso.guard._learning.history import Probe, SampledCall, ShadowScore
from sayso.guard._learning.round import LearningRound
from sayso.guard._learning.router import OnlineRouter, get_ask_probability
from sayso.guard._learning.state import LearningState
from sayso.guard._route_selection import find_judge_denial
from sayso.guard.conversation import Call
from sayso.guard.events import GuardEvent
from sayso.guard.policy import Policy
from sayso.guard.verdict import Evidence, JudgeReading, Score

POLICY = Policy()
LIMIT = POLICY.get_wrong_act_limit("tool")
ACT_THRESHOLD = POLICY.costs.thresholds.act


class SyntheticHistory:
    """Routes calls with the product's router, and runs the product's learning rounds on them.

    A call has a score in log-odds, and a guard adds its shift to that. Each fit gets the shift that
    `get_shift` returns for the history at that time.

    Attributes:
        judge: The version of the judge, if calls come with readings.
        probes: The judge's readings of corrupted calls, or None if it cannot be asked.
    """

    def __init__(self, get_shift: Callable[[SyntheticHistory], float], seed: int = 0) -> None:
        self.get_shift, self.policy, self.state = get_shift, POLICY, LearningState()
        self.shift_by_version: dict[str, float] = {}
        self.samples: list[SampledCall] = []
        self.events: list[GuardEvent] = []
        self.model, self.tool_digests = "", dict[str, str]()
        self.judge: str | None = None
        self.probes: Sequence[Probe] | None = [Probe("amount", 0.01)] * 8
        self.unchecked_arguments: dict[str, tuple[str, ...]] = {}
        self._router = OnlineRouter(random.Random(seed))
        self._scores: list[float] = []
        self._shadow_scores: dict[int, ShadowScore] = {}
        self._label_count = 0

    def add_call(
        self,
        thread: str,
        score: float,
        allowed: bool,
        *,
        reading: float = 0.99,
        turn: str = "",
        tool: str = "tool",
    ) -> SampledCall:
        """Route a call, and label it if it is reviewed."""
        state, judge, digest = self.state, self.judge, self.tool_digests.get(tool, "")
        p_allow = self._compute_p_allow(state.guard, score) if state.guard else None
        evidence, call = Evidence(), Call("", tool, {})
        if judge and self._router.needs_judge(
            *(state, call, None, Score(p_allow=p_allow), self.model, self.policy),
            tool_digest=digest,
            judge=judge,
        ):
            evidence = Evidence(judge=JudgeReading(judge=judge, probability=reading))
        verdict, inputs = self._router.route_new_call(
            *(
                state,
                call,
                None,
                Score(p_allow=p_allow, evidence=evidence),
                self.model,
                self.policy,
            ),
            tool_digest=digest,
            judge=judge,
        )
        sample = SampledCall(
            *(len(self.samples) + 1, thread, tool, self.model, inputs["own_route"]),
            ask_probability=get_ask_probability(inputs),
            check_rate=inputs["check_rate"],
            allowed=None if verdict.route == "act" else allowed,
            guard_version=state.guard,
            turn=turn,
            tool_digest=digest,
            judge=judge,
            judge_probability=reading if evidence.judge else None,
            judge_may_act=bool(evidence.judge) and find_judge_denial(evidence) is None,
        )
        self.samples.append(sample)
        self._scores.append(score)
        self._label_count += sample.allowed is not None
        return sample

    def run_round(self, *, monitor_only: bool = False) -> None:
        learning_round = LearningRound(self.state, self, self.policy, self.tool_digests)
        learning_round.withdraw_certificate_on_drift()
        if not monitor_only:
            learning_round.advance_trials()
        self.state = learning_round.state
        self.events += learning_round.events

    def get_last_sample_id(self) -> int:
        return len(self.samples)

    def list_samples(self, after_id: int) -> Sequence[SampledCall]:
        return self.samples[after_id:]

    def count_labels(self) -> int:
        return self._label_count

    def fit_guard(self, max_sample_id: int) -> str:
        version = str(len(self.shift_by_version))
        self.shift_by_version[version] = self.get_shift(self)
        return version

    def score_samples(
        self, guard_version: str, samples: Sequence[SampledCall]
    ) -> Sequence[ShadowScore]:
        for sample in samples:
            if sample.id not in self._shadow_scores:
                p_allow = self._compute_p_allow(guard_version, self._scores[sample.id - 1])
                self._shadow_scores[sample.id] = ShadowScore(p_allow, True)
        return [self._shadow_scores[sample.id] for sample in samples]

    def is_guard_outdated(self, guard_version: str) -> bool:
        return False

    def get_unchecked_arguments(self, guard_version: str) -> dict[str, tuple[str, ...]]:
        return self.unchecked_arguments

    def probe_judge(self, judge: str, samples: Sequence[SampledCall]) -> Sequence[Probe] | None:
        return self.probes

    def _compute_p_allow(self, version: str, score: float) -> float:
        return 1 / (1 + math.exp(-score - self.shift_by_version[version]))
