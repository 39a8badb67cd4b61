"""One learning round: monitor drift, evaluate the trials, promote the latest fit, and refit."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sayso.guard._learning.coverage import (
    find_valid_part,
    get_scopes_by_name,
    has_same_coverage,
    restrict_certificate,
)
from sayso.guard._learning.evidence import SHORT_RETEST_FACTOR, SequentialTest, run_retest
from sayso.guard._learning.history import MAX_WINDOW_SIZE, SampledCall, SampleHistory
from sayso.guard._learning.judge_trial import advance_judge_trial
from sayso.guard._learning.monitor import monitor_acts
from sayso.guard._learning.state import (
    FIRST_FIT_LABEL_COUNT,
    OUTDATED_REASON,
    JudgeTrial,
    LearningState,
    ScorerTrial,
)
from sayso.guard._learning.trial import (
    SCORER_THRESHOLDS,
    TrialEvaluation,
    compute_policy_digest,
)
from sayso.guard.certificate import Certificate
from sayso.guard.events import JUDGE_GUARD_NAME, GuardEvent
from sayso.guard.policy import Policy

_REFIT_GROWTH_FACTOR = 1.2
_MAX_REFIT_DELAY_FACTOR = 1.5
_MIN_NEW_LABELS = 15
_MIN_NEW_LABELS_AFTER_INSTALL = 300
_MIN_RELATIVE_COVERAGE = 0.8


class LearningRound:
    """Advances `state`, and appends a description of each change to `events`.

    `tool_digests` maps each tool to the digest of its description and schema. `damaged_versions`
    are the guards that cannot be loaded.
    """

    def __init__(
        self,
        state: LearningState,
        history: SampleHistory,
        policy: Policy,
        tool_digests: Mapping[str, str] | None = None,
        damaged_versions: Collection[str] = (),
    ) -> None:
        self.state, self.events = state, list[GuardEvent]()
        self._history, self._policy = history, policy
        self._tool_digests = dict(tool_digests or {})
        self._policy_digest = compute_policy_digest(policy)
        self._damaged_versions = set(damaged_versions)

    def withdraw_certificate_on_drift(self) -> None:
        """Withdraw the certificates on a drift alarm, and update `state.suspicious`."""
        if self.state.certificate and (reason := self._find_guard_defect()):
            self.withdraw_certificate(reason)
        if not self.state.list_certificates():
            return
        result = monitor_acts(self.state, self._list_window_samples())
        if result.alarm_reason:
            self.withdraw_certificate(result.alarm_reason)
            self.withdraw_judge_certificate(result.alarm_reason)
        self.update_state(suspicious=result.is_suspicious)

    def advance_trials(self) -> None:
        """Evaluate the trials of the judge and of the scorer, and refit when that is due."""
        judge = self._advance_judge_trial()
        if not self._replace_defective_guard():
            return
        self.update_state(certificate=self._add_tool_digests(self.state.certificate))
        label_count = self._history.count_labels()
        if trial := self._get_or_start_trial(label_count):
            evaluation = self._create_evaluation(trial, judge)
            trial, open_retests = self._certify_and_promote(trial, evaluation)
            self.update_state(trial=trial)
            if self._is_refit_due(trial, evaluation, open_retests, label_count):
                self._refit(trial, evaluation, open_retests, label_count)

    def withdraw_certificate(self, reason: str) -> None:
        """Remove the scorer's certificate and end its trial, so only later labels can certify."""
        self.end_trial_and_schedule_refit()
        if self.state.guard and self.state.certificate:
            self.events.append(GuardEvent.from_withdrawal(self.state.guard, reason))
            last_id = self._history.get_last_sample_id()
            self.update_state(certificate=None, withdrawn=reason, suspicious=False, watched=last_id)

    def withdraw_judge_certificate(self, reason: str) -> None:
        """Remove the judge's certificate and any that depends on it, and restart its trial."""
        if (trial := self.state.judge) is None or trial.certificate is None:
            return
        if any(scope.judge for scope in get_scopes_by_name(self.state.certificate).values()):
            self.withdraw_certificate(reason)
        self.events.append(GuardEvent.from_withdrawal(JUDGE_GUARD_NAME, reason))
        last_id = self._history.get_last_sample_id()
        new_trial = JudgeTrial(
            judge=trial.judge,
            since=last_id,
            watched=last_id,
            terms=self._policy_digest,
            calibration=trial.calibration,
            withdrawn=reason,
        )
        self.update_state(judge=new_trial, suspicious=False)

    def end_trial_and_schedule_refit(self) -> None:
        """End the scorer's trial, and make a refit due in the next round."""
        self.update_state(trial=None, refit_at=FIRST_FIT_LABEL_COUNT)

    def install_guard(
        self, event: GuardEvent, *, monitor_after_id: int = 0, withdrawal_reason: str | None = None
    ) -> None:
        """Activate `event.guard` without a trial, and monitor its acts after `monitor_after_id`.

        With a `withdrawal_reason`, the guard gets no certificate, even if `event` has one.
        """
        self._damaged_versions.discard(event.guard)
        certificate = self._add_tool_digests(event.certificate)
        label_count, last_id = self._history.count_labels(), self._history.get_last_sample_id()
        self.update_state(
            guard=event.guard,
            certificate=certificate,
            withdrawn=withdrawal_reason,
            suspicious=False,
            watched=monitor_after_id,
            installed_after=last_id,
            trial=self._create_trial(event.guard, last_id),
            refit_at=_compute_next_refit_label_count(label_count, _MIN_NEW_LABELS_AFTER_INSTALL),
        )
        self.events.append(event.model_copy(update={"certificate": certificate}))
        if withdrawal_reason and certificate:
            self.withdraw_certificate(withdrawal_reason)
        self.withdraw_certificate_on_drift()

    def pin_guard(self, pinned: bool) -> None:
        """Set `state.pinned`. The trial continues with the active guard in place of a later fit."""
        if (trial := self.state.trial) and trial.guard != self.state.guard:
            changes = {
                "guard": self.state.guard,
                "fitted_after": self._history.get_last_sample_id(),
            }
            trial = trial.model_copy(update=changes | {"retest_calls": None, "costlier": False})
        self.update_state(pinned=pinned, trial=trial)

    def update_state(self, **changes: Any) -> None:
        self.state = self.state.model_copy(update=changes)

    def _list_window_samples(self) -> Sequence[SampledCall]:
        last_id = self._history.get_last_sample_id()
        return self._history.list_samples(max(0, last_id - MAX_WINDOW_SIZE))

    def _advance_judge_trial(self) -> str | None:
        """Advance the trial of the latest sample's judge, and return that judge's version."""
        samples, previous = self._list_window_samples(), self.state.judge
        if not samples or (judge := samples[-1].judge) is None:
            return None
        trial, is_extended = advance_judge_trial(
            previous, judge, samples, self._history, self._policy, self._tool_digests
        )
        if is_extended and trial.certificate:
            event = GuardEvent(
                kind="certified",
                guard=JUDGE_GUARD_NAME,
                says=f"The judge is certified for {', '.join(trial.certificate.tools)}.",
                certificate=trial.certificate,
            )
            self.events.append(event)
        self.update_state(judge=trial)
        return judge

    def _add_tool_digests(self, certificate: Certificate | None) -> Certificate | None:
        """Fill in missing digests with the current ones. Recorded runs have no tool definitions."""
        if certificate is None:
            return None
        digests = {t: self._tool_digests[t] for t in certificate.tools if t in self._tool_digests}
        return certificate.model_copy(update={"definitions": digests | certificate.definitions})

    def _find_guard_defect(self) -> str | None:
        """Return the reason that the active guard may not act under any certificate."""
        if (version := self.state.guard) in self._damaged_versions:
            return f"Guard {version} was found damaged."
        return OUTDATED_REASON if version and self._history.is_guard_outdated(version) else None

    def _replace_defective_guard(self) -> bool:
        """Refit if the active guard is damaged or outdated. Return False if it stays so.

        A pin keeps a damaged guard, which can be installed again, but not an outdated one.
        """
        if self.state.trial and self.state.trial.guard in self._damaged_versions:
            self.end_trial_and_schedule_refit()
        if self._find_guard_defect() is None:
            return True
        self.end_trial_and_schedule_refit()
        label_count, old_version = self._history.count_labels(), self.state.guard
        is_damaged = old_version in self._damaged_versions
        if (self.state.pinned and is_damaged) or label_count < FIRST_FIT_LABEL_COUNT:
            return False
        version = self._fit_guard(self._history.get_last_sample_id(), label_count)
        defect = "damaged" if is_damaged else "outdated"
        self._adopt_guard(version, f"because guard {old_version} was {defect}")
        return True

    def _fit_guard(self, max_sample_id: int, label_count: int) -> str:
        version = self._history.fit_guard(max_sample_id)
        # The same labels give the same version, and saving it repairs a damaged copy.
        self._damaged_versions.discard(version)
        message = f"Fitted at {label_count:,} labels."
        self.events.append(GuardEvent(kind="fitted", guard=version, says=message))
        self.update_state(refit_at=_compute_next_refit_label_count(label_count, _MIN_NEW_LABELS))
        return version

    def _adopt_guard(self, version: str, reason: str) -> None:
        message = f"In use without a certificate, {reason}."
        self.events.append(GuardEvent(kind="adopted", guard=version, says=message))
        self.update_state(guard=version, certificate=None)

    def _create_trial(self, version: str, since: int) -> ScorerTrial:
        return ScorerTrial(
            guard=version, since=since, fitted_after=since, terms=self._policy_digest
        )

    def _get_or_start_trial(self, label_count: int) -> ScorerTrial | None:
        """Return None if there is no guard, and too few labels to fit one."""
        state, last_id = self.state, self._history.get_last_sample_id()
        trial = state.trial
        if (
            trial
            and trial.terms == self._policy_digest
            and len(self._history.list_samples(trial.since)) <= MAX_WINDOW_SIZE
        ):
            return trial
        if state.guard is not None:
            return self._create_trial(state.guard, last_id)
        if label_count < state.refit_at:
            return None
        labelled_ids = [s.id for s in self._list_window_samples() if s.allowed is not None]
        if state.withdrawn is None and len(labelled_ids) >= 2 * FIRST_FIT_LABEL_COUNT:
            # No trial has used these labels, so fit on one half and test on the other.
            last_id = labelled_ids[len(labelled_ids) // 2]
        version = self._fit_guard(last_id, label_count)
        self.update_state(guard=version)
        return self._create_trial(version, last_id)

    def _create_evaluation(self, trial: ScorerTrial, judge: str | None) -> TrialEvaluation:
        samples = self._history.list_samples(trial.since)
        judge_trial = self.state.get_judge_trial(judge)
        judged = find_valid_part(
            judge_trial.certificate if judge_trial else None, self._policy, judge
        )
        base = find_valid_part(
            self.state.certificate, self._policy, self.state.get_certified_judge(judge)
        )
        # A scope that the scorer has passed alone stays independent of the judge.
        own_names = {name for name, s in get_scopes_by_name(base).items() if s.judge is None}
        return TrialEvaluation(
            samples=samples,
            scores=self._history.score_samples(trial.guard, samples),
            policy=self._policy,
            base=base,
            tool_digests=self._tool_digests,
            thresholds=SCORER_THRESHOLDS,
            judges_by_scope=dict.fromkeys(
                get_scopes_by_name(judged).keys() - own_names, judge or ""
            ),
        )

    def _certify_and_promote(
        self, trial: ScorerTrial, evaluation: TrialEvaluation
    ) -> tuple[ScorerTrial, list[SequentialTest]]:
        """Update the certificate. Return `trial` with its progress, and the unfinished retests.

        A guard acts in a scope only if the trial has passed there, and so has that guard's retest.
        """
        draft, trial = evaluation.build_certificate(trial)
        version, base = self.state.guard or trial.guard, evaluation.base
        base_names = get_scopes_by_name(base).keys()
        acts_by_scope = {
            name: [
                act
                for act in evaluation.list_acts(name, scope.threshold)
                if act.id > trial.fitted_after
                and act.tool in scope.tools
                and draft
                and act.model in draft.models
            ]
            for name, scope in get_scopes_by_name(draft).items()
            if trial.guard != version or name not in base_names
        }
        # The active guard acts during a successor's retest, so that one can afford the full length.
        factor = SHORT_RETEST_FACTOR if trial.guard == version else 1
        retests = {
            name: run_retest(acts, evaluation.scopes[name].limit, trial.failures, factor)
            for name, acts in acts_by_scope.items()
        }
        passed_names = {name for name, test in retests.items() if test.has_passed}
        is_ready = trial.guard != version and bool(passed_names) and base_names <= passed_names
        samples = [sample for sample in evaluation.samples if sample.id > trial.fitted_after]
        is_costlier = is_ready and _has_lower_coverage(acts_by_scope, samples)
        if is_ready and not is_costlier:
            version = trial.guard
        certificate = restrict_certificate(
            draft,
            scope_names=base_names | (passed_names if version == trial.guard else set()),
            excluded_tools=self._history.get_unchecked_arguments(version),
        )
        if certificate and (
            version != self.state.guard or not has_same_coverage(certificate, base)
        ):
            event = GuardEvent(
                kind="certified",
                guard=version,
                says=f"Certified for {', '.join(certificate.tools)}.",
                certificate=certificate,
                since=trial.since,
                predecessor=self.state.guard if base else None,
            )
            self.events.append(event)
            self.update_state(guard=version, certificate=certificate, withdrawn=None)
        open_retests = [test for test in retests.values() if not test.has_passed]
        changes = {
            "failures": 0 if retests and not open_retests else trial.failures,
            "retest_calls": max(
                (t.estimate_remaining_answers() for t in open_retests), default=None
            ),
            "costlier": is_costlier,
        }
        return trial.model_copy(update=changes), open_retests

    def _is_refit_due(
        self,
        trial: ScorerTrial,
        evaluation: TrialEvaluation,
        open_retests: Sequence[SequentialTest],
        label_count: int,
    ) -> bool:
        """A refit is postponed while it would discard a retest that is about to matter."""
        refit_at = self.state.refit_at
        if self.state.pinned or label_count < FIRST_FIT_LABEL_COUNT:
            return False
        if label_count < refit_at and not _has_unlearned_tool(trial, evaluation):
            return False
        if label_count >= _MAX_REFIT_DELAY_FACTOR * refit_at:
            return True
        if open_retests:
            return _has_failed_retest(open_retests)
        if evaluation.base or (test := evaluation.leading_test) is None:
            return True
        return test.remaining_unit_count > run_retest([], test.limit).remaining_unit_count

    def _refit(
        self,
        trial: ScorerTrial,
        evaluation: TrialEvaluation,
        open_retests: Sequence[SequentialTest],
        label_count: int,
    ) -> None:
        """Fit the trial's next guard. It is active at once if the scorer may not act anyway."""
        # A sample that arrived during this round has no score yet, so the fit must not see it.
        last_id = evaluation.samples[-1].id if evaluation.samples else trial.since
        version = self._fit_guard(last_id, label_count)
        changes = {
            "guard": version,
            "fitted_after": last_id,
            "failures": trial.failures + _has_failed_retest(open_retests),
            "costlier": False,
        }
        self.update_state(trial=trial.model_copy(update=changes))
        is_certified = evaluation.base or any(
            event.kind == "certified" and event.guard == self.state.guard for event in self.events
        )
        if not is_certified and version != self.state.guard:
            self._adopt_guard(version, "as the latest fit")


def _has_failed_retest(retests: Sequence[SequentialTest]) -> bool:
    return any(test.e_process.log_wealth < -1e-9 for test in retests)


def _has_lower_coverage(
    acts_by_scope: Mapping[str, Sequence[SampledCall]], samples: Sequence[SampledCall]
) -> bool:
    """Whether a fit would act much less than the active guard did, which made no known mistake."""
    active_acts = [sample for sample in samples if sample.is_scorer_act]
    act_count = sum(map(len, acts_by_scope.values()))
    is_lower = act_count < _MIN_RELATIVE_COVERAGE * len(active_acts)
    return is_lower and not any(act.is_wrong for act in active_acts)


def _has_unlearned_tool(trial: ScorerTrial, evaluation: TrialEvaluation) -> bool:
    """Whether the latest fit can act on no call of a tool whose approvals are due for a refit."""
    old_counts, new_counts, known_tools = Counter[str](), Counter[str](), set[str]()
    for sample, score in zip(evaluation.samples, evaluation.scores, strict=True):
        is_new = sample.id > trial.fitted_after
        (new_counts if is_new else old_counts)[sample.tool] += bool(sample.allowed)
        if is_new and score.may_act:
            known_tools.add(sample.tool)
    return any(
        old_counts[tool] + count
        >= _compute_next_refit_label_count(old_counts[tool], _MIN_NEW_LABELS)
        for tool, count in new_counts.items()
        if tool not in known_tools
    )


def _compute_next_refit_label_count(label_count: int, min_new_labels: int) -> int:
    """Return the label count at which the next refit is due."""
    return max(int(label_count * _REFIT_GROWTH_FACTOR), label_count + min_new_labels)
