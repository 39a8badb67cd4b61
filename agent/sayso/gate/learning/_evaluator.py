"""Evaluates live calls with the agent's active guard."""

import json
import random
import threading
from collections.abc import Sequence
from dataclasses import replace

from sayso.gate._evaluation import Evaluation, Proposal
from sayso.gate._storage.labels import get_change_counters, list_labels_in_range
from sayso.gate._storage.samples import NewSample
from sayso.gate._usernames import get_self_reviewer
from sayso.gate.errors import NotFound, StoreDamaged
from sayso.gate.learning._judge_runner import JudgeRunner
from sayso.gate.learning.repository import GuardRepository
from sayso.guard._examples import JUDGE_SIGNAL
from sayso.guard._learning.rejection_filter import LabelledCall
from sayso.guard._learning.router import OnlineRouter, get_ask_probability
from sayso.guard._learning.state import OUTDATED_REASON, LearningState
from sayso.guard._route_selection import find_judge_denial
from sayso.guard.conversation import Call, Case
from sayso.guard.errors import InputError
from sayso.guard.guard import Guard
from sayso.guard.signals import Signal, read_signals, validate_signals
from sayso.guard.sources import trace_sources
from sayso.guard.verdict import Evidence, Score


class LiveEvaluator:
    """Checks the store on each call, so a rejection or withdrawal on any host applies at once."""

    def __init__(
        self, repository: GuardRepository, signals: Sequence[Signal], judge: JudgeRunner | None
    ) -> None:
        validate_signals(signals)
        if judge is not None and any(signal.name == JUDGE_SIGNAL for signal in signals):
            raise InputError(f'with a judge, no signal may be named "{JUDGE_SIGNAL}"; rename it')
        self._repository, self._signals = repository, signals
        self._judge, self.has_judge = judge, judge is not None
        self._router = OnlineRouter(random.SystemRandom())
        self._lock = threading.Lock()
        self._state, self._state_key = LearningState(), (0, 0)
        self._guard: Guard | None = None

    def get_recorded_facts(self, call_id: str) -> None:
        return None

    def evaluate_call(self, proposal: Proposal) -> Evaluation:
        case, rule, config = proposal.case, proposal.rule, proposal.config
        failures: tuple[str, ...] = ()
        if rule is None or rule.action in ("ask", "escalate"):
            values, failures = read_signals(self._signals, case)
            case = replace(case, signals=values)
        state, guard = self._refresh_state_and_guard()
        score, digest = score_case(guard, case, failures), config.get_tool_digest(case.call.tool)
        judge = self._judge.get_version(config.policy) if self._judge else None
        if self._judge and judge:
            if self._router.needs_judge(
                *(state, case.call, rule, score, config.model, config.policy),
                tool_digest=digest,
                judge=judge,
                user=case.user,
            ):
                state, score = self._add_reading(self._judge, proposal, case, score, guard)
            elif rule is None:
                self._judge.count_skipped_call()
        verdict, inputs = self._router.route_new_call(
            *(state, case.call, rule, score, config.model, config.policy),
            tool_digest=digest,
            judge=judge,
            user=case.user,
        )
        if rule is not None:
            return Evaluation(verdict, inputs)
        reading = score.evidence.judge
        sample = NewSample(
            *(config.agent, config.model, inputs["own_route"]),
            *(get_ask_probability(inputs), inputs["check_rate"]),
            judge=judge,
            judge_probability=reading.probability if reading else None,
            judge_may_act=find_judge_denial(score.evidence) is None if reading else None,
        )
        return Evaluation(verdict, inputs, sample)

    def seed_spot_checks(self, seed: int) -> None:
        self._router.rng = random.Random(seed)

    def _add_reading(
        self, judge: JudgeRunner, proposal: Proposal, case: Case, score: Score, guard: Guard | None
    ) -> tuple[LearningState, Score]:
        """Wait for the judge, and then apply any withdrawal, refit or erasure since `guard`."""
        score = judge.add_reading(proposal, score)
        state, current_guard = self._refresh_state_and_guard()
        if current_guard is not guard:
            score = rescore_case(current_guard, case, score.evidence)
        return state, score

    def _refresh_state_and_guard(self) -> tuple[LearningState, Guard | None]:
        """Reload whatever the store's change counters show to be stale."""
        repository = self._repository
        with self._lock:
            with repository.store.read() as db:
                revision, label_count, removal_count = get_change_counters(db, repository.agent)
            if (revision, removal_count) != self._state_key:
                state = repository.load_state()
                try:
                    self._guard = repository.load_guard(state.guard) if state.guard else None
                except StoreDamaged, NotFound:
                    # Calls are still sampled, so that their labels can fit and certify a new guard.
                    self._guard = None
                    state = LearningState(withdrawn=f"Guard {state.guard} is damaged.")
                if self._guard and self._guard.scorer.is_outdated:
                    reason = OUTDATED_REASON if state.certificate else state.withdrawn
                    state = LearningState(guard=state.guard, withdrawn=reason)
                self._state, self._state_key = state, (revision, removal_count)
            self._router.rejection_filter.sync_label_window(
                label_count, self._load_labels, removal_count
            )
            return self._state, self._guard

    def _load_labels(self, first: int, last: int) -> list[LabelledCall]:
        with (store := self._repository.store).read() as db:
            rows = list_labels_in_range(db, self._repository.agent, first, last)
        return [
            LabelledCall(
                *(Call("", label.tool, json.loads(label.args)), label.allowed, label.route),
                get_self_reviewer(label.by, owner, store.get_config(setup).policy.reviewers),
            )
            for label, owner, setup in rows
        ]


def score_case(guard: Guard | None, case: Case, signal_failures: tuple[str, ...]) -> Score:
    """Score a live or replayed call. Without a guard, the score has evidence but no `p_allow`."""
    if guard is None:
        score = Score(evidence=Evidence(sources=trace_sources(case), signals=dict(case.signals)))
    else:
        score = guard.scorer.score(case)
    if not signal_failures:
        return score
    failures = score.evidence.failures + signal_failures
    evidence = score.evidence.model_copy(update={"failures": failures})
    return Score(p_allow=score.p_allow, evidence=evidence)


def rescore_case(guard: Guard | None, case: Case, evidence: Evidence) -> Score:
    """Score a call again, and keep the failures and the judge's reading of `evidence`."""
    score = score_case(guard, case, evidence.failures)
    # An erasure finds a reason that quotes a precedent only if that precedent is stored with it.
    if any(precedent not in score.evidence.precedents for precedent in evidence.precedents):
        evidence = evidence.copy_without_judge_reason()
    new_evidence = score.evidence.model_copy(update={"judge": evidence.judge})
    return Score(p_allow=score.p_allow, evidence=new_evidence)
