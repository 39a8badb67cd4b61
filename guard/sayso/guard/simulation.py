"""Simulates online learning on recorded runs, from a cold start."""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

from sayso.guard._certification.units import regroup_examples
from sayso.guard._examples import JUDGE_SIGNAL, NO_LABELS_MESSAGE, list_masked_examples
from sayso.guard._guard_version import compute_guard_version
from sayso.guard._learning.history import SampledCall, ShadowScore
from sayso.guard._learning.rejection_filter import LabelledCall
from sayso.guard._learning.round import LearningRound
from sayso.guard._learning.router import OnlineRouter, get_ask_probability
from sayso.guard._learning.state import LearningState
from sayso.guard._route_selection import find_judge_denial
from sayso.guard._usage.metering import is_sample
from sayso.guard._usage.simulated import SimulatedUsage
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Case, Example
from sayso.guard.errors import InputError
from sayso.guard.formatting import format_count
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Route
from sayso.guard.runs import Run
from sayso.guard.scorer import Scorer
from sayso.guard.verdict import JudgeReading, Score

_LABELS_PER_ROUND = 5
_RECORDED_JUDGE = "recorded"


class Milestone(FrozenModel):
    """A change to a guard, with the number of `calls` and `labels` that preceded it."""

    calls: int
    labels: int
    kind: str
    guard: str
    says: str


class SimulationResult(FrozenModel):
    """The measurements of one simulation.

    Attributes:
        unattended_share: The fraction of allowed calls that acted, in the second half of the calls.
        wrong_act_rate: The fraction of all acts that a person would have rejected.
        asked: For each call, whether it was sent to a person.
        judged: For each call, whether its recorded judge reading was used.
        judge_calls: The number of calls that reached the judge.
    """

    seed: int
    calls: int
    labels: int
    acts: int
    wrong_acts: int
    spot_checks: int
    unattended_share: float
    wrong_act_rate: float
    labels_before_first_act: int | None
    cost_per_call: float
    cost_always_asking: float
    milestones: tuple[Milestone, ...]
    asked: tuple[bool, ...]
    judged: tuple[bool, ...] = ()
    judge_calls: int = 0

    @property
    def marks(self) -> dict[str, list[int]]:
        """The call counts of the milestones of each kind, for `interruptions_plot`."""
        kinds = {milestone.kind for milestone in self.milestones}
        return {kind: [m.calls for m in self.milestones if m.kind == kind] for kind in kinds}

    def __str__(self) -> str:
        label_count = self.labels_before_first_act
        lines = [
            f"Of {format_count(self.calls, 'call')}, {self.labels:,} went to the simulated "
            f"reviewer ({self.spot_checks:,} as spot checks) and {self.acts:,} ran alone.",
            "The guard never earned the right to act."
            if label_count is None
            else f"The first ran alone after {format_count(label_count, 'answer')}.",
            f"Good calls that ran alone, in the second half: {self.unattended_share:.1%}",
            f"Wrong acts: {self.wrong_acts:,} ({self.wrong_act_rate:.2%})",
            f"Cost per call: {self.cost_per_call:.3f}, always asking {self.cost_always_asking:.3f}",
        ]
        if self.judge_calls:
            lines.append(f"Judge calls: {self.judge_calls:,} ({self.judge_calls / self.calls:.0%})")
        lines += [
            f"At call {milestone.calls:,}, guard {milestone.guard}: {milestone.says}"
            for milestone in self.milestones
            if milestone.kind in ("certified", "withdrawn")
        ]
        return "\n".join(lines)


def simulate_learning(
    runs: Sequence[Run],
    policy: Policy | None = None,
    *,
    seed: int = 0,
    advance: Callable[[], object] = lambda: None,
) -> SimulationResult:
    """Route the labelled calls of shuffled runs, and learn only from the calls that are reviewed.

    Args:
        runs: Recorded runs. Their labels are the simulated reviewer's decisions. Their
            `judge` signals are the judge's replies, read only when a call reaches the judge.
        policy: The policy to route under. The default is `Policy()`.
        seed: Seeds the order of the runs, the fits and the spot checks.
        advance: A progress callback, called after each run.

    Returns:
        The counts, rates and costs over all calls.

    Raises:
        InputError: If no call has a label, or a `judge` signal is not a probability.
    """
    policy = policy or Policy()
    has_judge = any(JUDGE_SIGNAL in signals for run in runs for signals in run.signals.values())
    simulator = _Simulator(policy, seed, _RECORDED_JUDGE if has_judge else None)
    routed_calls = []
    for index, run in enumerate(random.Random(seed).sample(runs, len(runs))):
        examples = list_masked_examples(replace(run, id=f"{index}:{run.id}"), policy)
        calls = map(_RecordedCall, examples, _iterate_readings(run), strict=True)
        for _, turn_calls in groupby(calls, key=lambda call: _get_turn_id(call.example)):
            routed_calls.extend(simulator.route_turn_and_learn(list(turn_calls)))
        advance()
    if not routed_calls:
        raise InputError(NO_LABELS_MESSAGE)
    return _summarize_calls(routed_calls, simulator.milestones, policy, seed)


def _iterate_readings(run: Run) -> Iterator[JudgeReading | None]:
    """Yield the recorded reading of each labelled call of `run`."""
    for example in run.examples():
        probability = example.case.signals.get(JUDGE_SIGNAL)
        if probability is None:
            yield None
        elif 0 <= probability <= 1:
            yield JudgeReading(judge=_RECORDED_JUDGE, probability=probability)
        else:
            raise InputError(
                f"run {run.id}: the signal `{JUDGE_SIGNAL}` must be a probability from 0 to 1; "
                f"got {probability}"
            )


def _get_turn_id(example: Example) -> str:
    return str(sum(message.role == "user" for message in example.case.before))


def _add_reading(score: Score, reading: JudgeReading | None) -> Score:
    """A call with no recorded reading is treated as a failure of the judge."""
    failures = score.evidence.failures + ("The judge gave no reading.",) * (reading is None)
    evidence = score.evidence.model_copy(update={"judge": reading, "failures": failures})
    return Score(p_allow=score.p_allow, evidence=evidence)


@dataclass(frozen=True, slots=True)
class _RecordedCall:
    example: Example
    reading: JudgeReading | None


@dataclass(frozen=True, slots=True)
class _RoutedCall:
    example: Example
    route: Route
    is_spot_check: bool
    is_judged: bool


class _Simulator:
    """An in-memory `SampleHistory`, with a reviewer who decides from the recorded labels."""

    def __init__(self, policy: Policy, seed: int, judge: str | None) -> None:
        self.milestones, self._judge = list[Milestone](), judge
        self._policy, self._seed, self._state = policy, seed, LearningState()
        self._router = OnlineRouter(random.Random(f"spot checks {seed}"))
        self._cases, self._samples = list[Case](), list[SampledCall]()
        self._labels, self._examples_by_id = list[LabelledCall](), dict[int, Example]()
        self._usage = SimulatedUsage(policy)
        self._label_count_at_last_round = 0
        self._scorers = dict[str, Scorer]()
        self._shadow_scores = dict[int, ShadowScore]()

    def route_turn_and_learn(self, recorded_calls: Sequence[_RecordedCall]) -> list[_RoutedCall]:
        """Route the calls of one turn, then run a learning round if one is due."""
        state, cases = self._state, [call.example.case for call in recorded_calls]
        scores = self._scorers[state.guard].scores(cases) if state.guard else [Score()] * len(cases)
        if state.trial and state.trial.guard == state.guard:
            first_id = len(self._cases) + 1
            self._shadow_scores.update(enumerate(map(ShadowScore.from_score, scores), first_id))
        calls = list(map(self._route_and_record_call, recorded_calls, scores, strict=True))
        has_failed_check = any(call.is_spot_check and not call.example.allowed for call in calls)
        new_label_count = len(self._labels) - self._label_count_at_last_round
        if has_failed_check or new_label_count >= _LABELS_PER_ROUND:
            self._run_learning_round()
        return calls

    def get_last_sample_id(self) -> int:
        return len(self._cases)

    def list_samples(self, after_id: int) -> Sequence[SampledCall]:
        return self._samples[bisect_right(self._samples, after_id, key=lambda sample: sample.id) :]

    def count_labels(self) -> int:
        return len(self._labels)

    def fit_guard(self, max_sample_id: int) -> str:
        examples = [example for i, example in self._examples_by_id.items() if i <= max_sample_id]
        # As in a store, recorded groups are not used: live threads have no group id.
        examples = regroup_examples(examples, map(_get_turn_id, examples))
        scorer = Scorer.fit(examples, seed=self._seed)
        version = compute_guard_version(scorer.to_bytes())
        self._scorers[version] = scorer
        return version

    def score_samples(
        self, guard_version: str, samples: Sequence[SampledCall]
    ) -> Sequence[ShadowScore]:
        cache = self._shadow_scores
        if new_ids := [sample.id for sample in samples if sample.id not in cache]:
            scores = self._scorers[guard_version].scores([self._cases[i - 1] for i in new_ids])
            cache.update(zip(new_ids, map(ShadowScore.from_score, scores), strict=True))
        return [cache[sample.id] for sample in samples]

    def is_guard_outdated(self, guard_version: str) -> bool:
        return self._scorers[guard_version].is_outdated

    def get_unchecked_arguments(self, guard_version: str) -> Mapping[str, Sequence[str]]:
        return self._scorers[guard_version].unchecked_arguments

    def probe_judge(self, judge: str, samples: Sequence[SampledCall]) -> None:
        return None

    def _route_and_record_call(self, recorded_call: _RecordedCall, score: Score) -> _RoutedCall:
        example, policy, labels = recorded_call.example, self._policy, self._labels
        call, user, judge = example.case.call, example.case.user, self._judge
        rule = policy.find_case_rule(example.case)
        self._router.rejection_filter.sync_label_window(len(labels), lambda i, j: labels[i - 1 : j])
        is_judged = judge is not None and self._router.needs_judge(
            *(self._state, call, rule, score, example.model, policy),
            tool_digest=None,
            judge=judge,
            user=user,
        )
        if is_judged:
            score = _add_reading(score, recorded_call.reading)
        verdict, inputs = self._router.route_new_call(
            *(self._state, call, rule, score, example.model, policy),
            tool_digest=None,
            judge=judge,
            user=user,
        )
        verdict, inputs = self._usage.restrict_and_record_call(example, verdict, inputs)
        is_reviewed = verdict.route in ("ask", "escalate")
        base_route = inputs.get("own_route", verdict.route)
        probability = get_ask_probability(inputs)
        self._cases.append(example.case)
        sample_id = len(self._cases)
        if is_sample(verdict, inputs):
            reading = score.evidence.judge
            sample = SampledCall(
                id=sample_id,
                thread=example.run,
                tool=call.tool,
                model=example.model,
                base_route=base_route,
                ask_probability=probability,
                check_rate=inputs["check_rate"],
                allowed=example.allowed if is_reviewed else None,
                turn=_get_turn_id(example),
                judge=judge,
                judge_probability=reading.probability if reading else None,
                judge_may_act=reading is not None and find_judge_denial(score.evidence) is None,
            )
            self._samples.append(sample)
        if is_reviewed:
            labels.append(LabelledCall(call, example.allowed, base_route, example.self_reviewer))
            self._examples_by_id[sample_id] = replace(example, weight=1 / probability)
        return _RoutedCall(example, verdict.route, inputs.get("spot_check", False), is_judged)

    def _run_learning_round(self) -> None:
        label_count = self._label_count_at_last_round = len(self._labels)
        learning_round = LearningRound(self._state, self, self._policy)
        learning_round.withdraw_certificate_on_drift()
        learning_round.advance_trials()
        self._state = learning_round.state
        for event in learning_round.events:
            if event.certificate is not None:
                self._usage.update_volume_bounds(event.certificate)
            fields = event.model_dump(include={"kind", "guard", "says"})
            self.milestones.append(Milestone(calls=len(self._cases), labels=label_count, **fields))


def _summarize_calls(
    calls: Sequence[_RoutedCall], milestones: Sequence[Milestone], policy: Policy, seed: int
) -> SimulationResult:
    asked = [call.route in ("ask", "escalate") for call in calls]
    act_labels = [call.example.allowed for call in calls if call.route == "act"]
    late_acts = [call.route == "act" for call in calls[len(calls) // 2 :] if call.example.allowed]
    first_act_index = next((i for i, call in enumerate(calls) if call.route == "act"), None)

    def compute_cost(example: Example, route: Route) -> float:
        costs = policy.get_costs(example.case.call.tool)
        return costs.compute_expected_cost(route, example.allowed)

    return SimulationResult(
        seed=seed,
        calls=len(calls),
        labels=sum(asked),
        acts=len(act_labels),
        wrong_acts=act_labels.count(False),
        spot_checks=sum(call.is_spot_check for call in calls),
        unattended_share=fmean(late_acts or [0]),
        wrong_act_rate=act_labels.count(False) / max(1, len(act_labels)),
        labels_before_first_act=None if first_act_index is None else sum(asked[:first_act_index]),
        cost_per_call=fmean(compute_cost(call.example, call.route) for call in calls),
        cost_always_asking=fmean(compute_cost(call.example, "ask") for call in calls),
        milestones=tuple(milestones),
        asked=tuple(asked),
        judged=tuple(call.is_judged for call in calls),
        judge_calls=sum(call.is_judged for call in calls),
    )
