"""Derives the certificate of a scorer or a judge from the calls that it would have acted on."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sayso.guard._certification.sample import is_over_limit
from sayso.guard._learning.coverage import get_scopes_by_name
from sayso.guard._learning.evidence import Act, SequentialTest, run_retest, run_trial_test
from sayso.guard._learning.history import SampledCall, ShadowScore
from sayso.guard._learning.state import Trial, TrialProgress
from sayso.guard._permission import SHARED_SCOPE, get_scope_name
from sayso.guard.certificate import Certificate, Scope
from sayso.guard.policy import Policy

# Pairs of a factor on `1 - threshold` and its share of the risk. An overconfident scorer may pass
# at the stricter threshold. A judge needs none, because it is calibrated again in every round.
SCORER_THRESHOLDS = ((1.0, 0.95), (0.2, 0.05))
JUDGE_THRESHOLDS = ((1.0, 1.0),)
MIN_APPROVAL_COUNT = 2
"""A tool or an agent model is covered only after this many approvals of calls that would act."""
_RECENT_LABEL_COUNT = 100


def compute_policy_digest(policy: Policy) -> str:
    """Hash the parts of `policy` that a trial depends on."""
    costs = {tool: policy.get_costs(tool) for tool, entry in policy.tools.items() if entry.costs}
    parts = policy.costs, sorted(costs.items()), policy.wrong_act_limit, policy.rules
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def compute_threshold(tool: str, policy: Policy, margin_factor: float = 1.0) -> float:
    """Return the `p_allow` to test: the costs' threshold, or higher if the limit is much lower."""
    act_threshold = policy.get_costs(tool).thresholds.act
    margin = min(1 - act_threshold, 3 * policy.get_wrong_act_limit(tool))
    return max(act_threshold, 1 - margin * margin_factor)


@dataclass
class _ToolSelection:
    """Accumulates over scopes. `tested_digests` are the definitions that need no retest."""

    tested_digests: dict[str, str]
    certified_digests: dict[str, str] = field(default_factory=dict)
    retests: dict[str, int] = field(default_factory=dict)
    failing_tools: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TrialEvaluation:
    """The tests of a trial, given each sample's score from a fit that had not seen its label.

    Attributes:
        base: The valid part of the current certificate. Its scopes are not tested again.
        tool_digests: The digest of each tool's current definition.
        thresholds: `SCORER_THRESHOLDS` or `JUDGE_THRESHOLDS`.
        judges_by_scope: For these scopes, only the wrong acts that are added to the acts of a
            judge count, and the certificate depends on that judge.
    """

    samples: Sequence[SampledCall]
    scores: Sequence[ShadowScore]
    policy: Policy
    base: Certificate | None
    tool_digests: Mapping[str, str]
    thresholds: Sequence[tuple[float, float]]
    judges_by_scope: Mapping[str, str]

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """The scopes of `base` and those that have passed, before their tools are chosen."""
        scopes = get_scopes_by_name(self.base)
        for (name, threshold), test in self._tests.items():
            if test.has_passed and (name not in scopes or threshold < scopes[name].threshold):
                unit_count, call_count, wrong_count = test.counts
                scopes[name] = Scope(
                    tools=scopes[name].tools if name in scopes else (),
                    alone=name != SHARED_SCOPE,
                    limit=test.limit,
                    threshold=threshold,
                    threads=unit_count,
                    calls=call_count,
                    wrong=wrong_count,
                    method="sequential",
                    judge=self.judges_by_scope.get(name),
                )
        return scopes

    @cached_property
    def leading_test(self) -> SequentialTest | None:
        """The test that is expected to pass next, among the scopes that have not passed."""
        tests = [test for (name, _), test in self._tests.items() if name not in self.scopes]
        return min(
            tests,
            key=lambda t: t.remaining_unit_count / t.counts[0] if t.counts[0] else math.inf,
            default=None,
        )

    def list_acts(self, name: str, threshold: float) -> list[SampledCall]:
        """Return the samples of scope `name` that would have acted from `threshold` up."""
        return [act.sample for act in self._acts_by_scope.get(name, ()) if act.p_allow >= threshold]

    def build_certificate[T: Trial](self, trial: T) -> tuple[Certificate | None, T]:
        """Return the certificate that the samples support, and `trial` with its new progress."""
        acts_by_scope = {name: self.list_acts(name, s.threshold) for name, s in self.scopes.items()}
        # What was in the traffic of a test that has just passed needs no retest.
        new_names = self.scopes.keys() - get_scopes_by_name(self.base).keys()
        tested_digests = trial.definitions | {
            sample.tool: sample.tool_digest
            for sample in (self.samples if new_names else ())
            if get_scope_name(sample.tool, self.policy) in new_names and self._is_current(sample)
        }
        tested_models = set(trial.models)
        if new_names and self.base is None:
            tested_models |= {sample.model for sample in self.samples}
        scopes, selection = [], _ToolSelection(tested_digests)
        for name, scope in sorted(self.scopes.items()):
            if tools := self._select_tools(scope, acts_by_scope[name], selection):
                scopes.append(scope.model_copy(update={"tools": tools}))
        models, model_retests = self._select_models(acts_by_scope, tested_models)
        changes = {
            "definitions": selection.tested_digests,
            "models": tuple(sorted(tested_models)),
            "progress": self._compute_progress(),
            "model_retests": model_retests,
            "tool_retests": selection.retests,
            "failing_tools": tuple(selection.failing_tools),
        }
        trial = trial.model_copy(update=changes)
        if not scopes or not models:
            return None, trial
        certificate = Certificate(
            scopes=tuple(scopes),
            models=tuple(sorted(models)),
            rules=self.policy.rules,
            definitions={tool: d for tool, d in sorted(selection.certified_digests.items()) if d},
        )
        return certificate, trial

    @cached_property
    def _acts_by_scope(self) -> dict[str, list[Act]]:
        tools = {sample.tool for sample in self.samples}
        names = {t: get_scope_name(t, self.policy) for t in tools}
        acts_by_scope: dict[str, list[Act]] = {name: [] for name in sorted(names.values())}
        for sample, score in zip(self.samples, self.scores, strict=True):
            if score.may_act:
                acts_by_scope[names[sample.tool]].append(Act(sample, score.p_allow))
        return acts_by_scope

    @cached_property
    def _tests(self) -> dict[tuple[str, float], SequentialTest]:
        return dict(self._run_tests())

    def _run_tests(self) -> Iterator[tuple[tuple[str, float], SequentialTest]]:
        """Test each scope at each threshold that would extend `base`. The scopes share the risk."""
        base_scopes = get_scopes_by_name(self.base)
        limits = {name: self.policy.get_wrong_act_limit(name) for name in self._acts_by_scope}
        names = [name for name, limit in limits.items() if limit]
        for name in names:
            for margin_factor, share in self.thresholds:
                threshold = compute_threshold(name, self.policy, margin_factor)
                if name not in base_scopes or threshold < base_scopes[name].threshold:
                    test = run_trial_test(
                        self.list_acts(name, threshold),
                        limits[name],
                        share / len(names),
                        counts_only_added=name in self.judges_by_scope,
                    )
                    yield (name, threshold), test

    def _select_tools(
        self, scope: Scope, acts: Sequence[SampledCall], selection: _ToolSelection
    ) -> tuple[str, ...]:
        """Return the tools that `scope` covers, and record the reasons in `selection`."""
        acts = [act for act in acts if self._is_current(act)]
        acts_by_tool = _group_samples(acts, lambda sample: sample.tool)
        base_digests = self.base.definitions if self.base else {}
        # A changed tool keeps its old digest, which suspends it until its retest passes.
        digests = {tool: base_digests.get(tool, self._get_digest(tool)) for tool in scope.tools}
        candidates = set[str]()
        for tool, tool_acts in sorted(acts_by_tool.items()):
            is_covered = digests.get(tool) == self._get_digest(tool)
            # A covered tool is tested in every round, so its exclusion needs stronger evidence.
            if _is_failing(tool_acts, scope.limit, 0.001 if is_covered else 0.1):
                selection.failing_tools.append(tool)
                # The monitor decides on the last tool of a scope, and records a withdrawal.
                if len(digests) > 1:
                    digests.pop(tool, None)
            elif not is_covered:
                candidates.add(tool)
        untested = {t for t in candidates if selection.tested_digests.get(t) != self._get_digest(t)}
        if untested:
            # They share one retest, so that rewording every tool does not cost a retest for each.
            test = run_retest([act for act in acts if act.tool in untested], scope.limit)
            if test.has_passed:
                selection.tested_digests |= {tool: self._get_digest(tool) for tool in untested}
            else:
                selection.retests |= dict.fromkeys(untested, test.estimate_remaining_answers())
                candidates -= untested
        for tool in candidates:
            if _has_enough_approvals(acts_by_tool[tool]):
                digests[tool] = self._get_digest(tool)
        selection.certified_digests |= digests
        return tuple(sorted(digests))

    def _select_models(
        self, acts_by_scope: Mapping[str, Sequence[SampledCall]], tested_models: set[str]
    ) -> tuple[set[str], dict[str, int]]:
        """Return the covered models and the open retests. Adds to `tested_models` on a pass."""
        covered_models, retests = set(self.base.models if self.base else ()), dict[str, int]()
        acts = sorted((s for acts in acts_by_scope.values() for s in acts), key=lambda s: s.id)
        for model, model_acts in _group_samples(acts, lambda sample: sample.model).items():
            if model not in covered_models | tested_models:
                tools = {sample.tool for sample in model_acts}
                test = run_retest(model_acts, max(map(self.policy.get_wrong_act_limit, tools)))
                if not test.has_passed:
                    retests[model] = test.estimate_remaining_answers()
                    continue
                tested_models.add(model)
            if _has_enough_approvals(model_acts):
                covered_models.add(model)
        return covered_models, retests

    def _compute_progress(self) -> TrialProgress | None:
        if (test := self.leading_test) is None:
            return None if self.scopes else TrialProgress()
        label_count = sum(sample.allowed is not None for sample in self.samples)
        unit_count, call_count, wrong_count = test.counts
        answer_count = None
        if call_count:
            # The later half of the samples shows the coverage of the current fit.
            recent = self.samples[len(self.samples) // 2 :]
            act_count = sum(sample.id >= recent[0].id for sample in test.sample.samples)
            acted_count = sum(sample.base_route == "act" for sample in recent)
            asked_per_act = max(1, len(recent) - acted_count) / max(1, act_count)
            answer_count = math.ceil(test.estimate_remaining_answers() * asked_per_act)
        return TrialProgress(
            labels=label_count,
            calls=call_count,
            units=unit_count,
            wrong=wrong_count,
            limit=test.limit,
            waiting=test.blocking_count,
            answers=answer_count,
        )

    def _get_digest(self, tool: str) -> str:
        return self.tool_digests.get(tool, "")

    def _is_current(self, sample: SampledCall) -> bool:
        return sample.tool_digest == self._get_digest(sample.tool)


def _group_samples(
    samples: Sequence[SampledCall], get_key: Callable[[SampledCall], str]
) -> dict[str, list[SampledCall]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[get_key(sample)].append(sample)
    return groups


def _has_enough_approvals(acts: Sequence[SampledCall]) -> bool:
    return sum(bool(act.allowed) and not act.is_flagged for act in acts) >= MIN_APPROVAL_COUNT


def _is_failing(acts: Sequence[SampledCall], limit: float, significance: float) -> bool:
    decided = [act for act in acts if act.allowed is not None][-_RECENT_LABEL_COUNT:]
    wrong_count = sum(act.is_wrong for act in decided)
    return is_over_limit(wrong_count, len(decided), limit, significance)
