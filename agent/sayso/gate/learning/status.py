"""Reports which tools act without a review, under which bound, and what a certificate needs."""

from collections.abc import Iterator, Mapping, Sequence

from sayso.gate._storage.imports import count_backlog_rows
from sayso.gate._storage.labels import count_training_labels
from sayso.gate._storage.reviews import count_pending_reviews
from sayso.gate._storage.samples import find_latest_judge, get_last_sample_id
from sayso.gate._storage.store import Store
from sayso.gate.config import AgentConfig
from sayso.gate.learning._history import load_samples
from sayso.gate.learning._progress import (
    describe_judge_progress,
    describe_judge_tools,
    describe_retests,
    describe_scorer_progress,
)
from sayso.gate.learning.judge_usage import JudgeUsage, get_judge_usage
from sayso.gate.learning.oversight import (
    RefusalsCaught,
    estimate_refusals_caught,
    find_review_warning,
)
from sayso.gate.learning.overview import CallOverview, load_call_overview
from sayso.gate.learning.repository import GuardRepository
from sayso.guard._learning.coverage import restrict_certificate
from sayso.guard._learning.history import SampledCall
from sayso.guard._learning.state import (
    FIRST_FIT_LABEL_COUNT,
    OUTDATED_REASON,
    JudgeTrial,
    LearningState,
    ScorerTrial,
)
from sayso.guard._permission import Permission
from sayso.guard.base_model import FrozenModel
from sayso.guard.certificate import CONFIDENCE, Certificate, Scope
from sayso.guard.formatting import format_count, format_percent
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Costs

_RECENT_SAMPLE_COUNT = 1000
_MIN_ASK_COUNT_FOR_ADVICE = 20


class ToolStatus(FrozenModel):
    """From which `p_allow` a tool's calls act, or else the reason `why_not`.

    Attributes:
        threshold: The threshold of the scorer, if it is certified for the tool.
        judge_threshold: Likewise for the judge.
        unchecked_arguments: The arguments in which the scorer cannot tell right from wrong.
    """

    tool: str
    threshold: float | None = None
    judge_threshold: float | None = None
    unchecked_arguments: tuple[str, ...] = ()
    limit: float
    why_not: str | None = None


class RecentCallCounts(FrozenModel):
    """Counts of the latest calls that matched no rule.

    Attributes:
        calls: The total.
        would_act: The calls that would act without spot checks and shadow mode.
        checked: Of `would_act`, the calls that a person decided.
        wrong: Of `would_act`, the calls that were rejected or flagged.
        flagged: Of `would_act`, the calls that were flagged after they ran.
    """

    calls: int
    would_act: int
    checked: int
    wrong: int
    flagged: int


class GuardStatus(FrozenModel):
    """The status of an agent's guard. `str()` gives the text that `sayso guard status` prints.

    Attributes:
        headline: One sentence on which tools act without a review.
        overview: What ran without a review, by rule, grant and certificate.
        next_steps: What a person can do to save more interruptions.
        details: Sentences that describe the other fields.
        missing: What the next fit or certificate requires, if anything.
        guard: The version of the active guard.
        withdrawn: The reason, if the certificate was withdrawn.
        damaged: The versions of the stored guards that cannot be loaded.
        suspicious: Whether the drift monitor has raised the spot-check rate.
        judge: The trial, calibration and certificate of the judge of the latest call.
        labels: The number of labels that are available for training.
        unlabelled: The number of imported calls that are queued for labelling.
        judge_usage: The calls and tokens of the judge, if the agent has had one.
        refusals_caught: Among the latest calls, if a guard scored one that has a label.
        review_warning: Set if reviewers approve nearly everything within seconds.
    """

    agent: str
    headline: str
    overview: CallOverview
    next_steps: tuple[str, ...]
    details: tuple[str, ...]
    missing: str | None
    guard: str | None
    pinned: bool
    shadow: bool
    certificate: Certificate | None
    tools: tuple[ToolStatus, ...]
    withdrawn: str | None
    damaged: tuple[str, ...]
    suspicious: bool
    spot_check_rate: float | None
    trial: ScorerTrial | None
    judge: JudgeTrial | None = None
    labels: int
    unlabelled: int
    recent: RecentCallCounts
    judge_usage: JudgeUsage | None = None
    refusals_caught: RefusalsCaught | None = None
    review_warning: str | None = None

    def __str__(self) -> str:
        notes = filter(None, [self.review_warning, self.missing])
        next_steps = (f"Next: {step}" for step in self.next_steps)
        lines = self.headline, *self.overview.iter_lines(), *self.details, *notes, *next_steps
        return "\n".join(lines)


def status(store: Store, agent: str | None = None, *, costs: Costs | None = None) -> GuardStatus:
    """Get the status of an agent's guard, without writing to the store or scoring a call.

    Args:
        store: The store to read.
        agent: The agent's name. The default is the agent that started most recently.
        costs: Report as if the policy had the overall costs that this sets explicitly.

    Returns:
        The status as of the last learning round.
    """
    repository = GuardRepository(store, agent)
    agent, state, config = repository.agent, repository.load_state(), repository.get_config()
    if costs is not None:
        policy = config.policy.replace_costs(costs.model_dump(exclude_unset=True))
        config = config.copy_with(policy=policy)
    damaged_versions = repository.find_damaged_versions()
    damaged_versions |= repository.find_damaged_versions(state.versions_in_use)
    is_damaged = state.guard in damaged_versions
    scorer = repository.load_guard(state.guard).scorer if state.guard and not is_damaged else None
    is_outdated = scorer is not None and scorer.is_outdated
    if is_damaged or is_outdated:
        # The evaluator does the same until a round records the withdrawal.
        reason = OUTDATED_REASON if is_outdated else f"Guard {state.guard} is damaged."
        withdrawn = reason if state.certificate else state.withdrawn
        state = state.model_copy(
            update={"certificate": None, "withdrawn": withdrawn, "judge": None}
        )
    with store.read() as db:
        label_count, queued_count = count_training_labels(db, agent), count_backlog_rows(db, agent)
        pairs = load_samples(db, agent, get_last_sample_id(db) - _RECENT_SAMPLE_COUNT)
        judge, pending_count = find_latest_judge(db, agent), count_pending_reviews(db, {})
    recent = _count_recent_calls([sample for sample, _ in pairs])
    unchecked_arguments = scorer.unchecked_arguments if scorer else {}
    if state.certificate and unchecked_arguments:
        # An installed certificate may name such a tool.
        certificate = restrict_certificate(state.certificate, excluded_tools=unchecked_arguments)
        state = state.model_copy(update={"certificate": certificate})
    tool_digests, judge_trial = repository.get_tool_digests(), state.get_judge_trial(judge)
    tools = tuple(_iterate_tool_statuses(state, config, tool_digests, judge, unchecked_arguments))
    acting_tools = [tool.tool for tool in tools if tool.why_not is None]
    check_rate = (
        state.get_check_rate(acting_tools[0], config.policy, judge) if acting_tools else None
    )
    overview = load_call_overview(store, agent, _describe_certified_risk(state, judge_trial, tools))
    headline = _format_headline(acting_tools, config.policy, overview)
    judge_usage = get_judge_usage(store, agent)
    missing: str | None
    if is_damaged or is_outdated:
        headline += f" The guard is {'damaged' if is_damaged else 'outdated'}."
        missing = _describe_guard_replacement(label_count, is_pinned=state.pinned and is_damaged)
    else:
        retests = describe_retests(
            filter(None, (state.trial, judge_trial)),
            config.model,
            config.tools.keys() - set(acting_tools),
        )
        sentences = (
            describe_judge_progress(judge_trial, judge_usage) if judge else None,
            *retests,
            describe_scorer_progress(state, label_count),
        )
        missing = " ".join(filter(None, sentences)) or None
    details = list(_describe_state(state, judge_trial, config.policy, tools, recent, check_rate))
    if refusals_caught := estimate_refusals_caught(pairs, state.guard, config.policy):
        details.append(refusals_caught.summary)
    details += [f"Stored guard {v} is damaged." for v in sorted(damaged_versions - {state.guard})]
    if judge_usage:
        details.append(judge_usage.summary)
    next_steps = _iter_next_steps(state, config.policy, overview, tools, has_judge=bool(judge))
    return GuardStatus(
        agent=agent,
        headline=headline,
        overview=overview,
        next_steps=(*_iter_backlog_steps(pending_count, queued_count), *next_steps),
        details=tuple(details),
        missing=missing,
        shadow=config.policy.shadow,
        tools=tools,
        spot_check_rate=check_rate,
        labels=label_count,
        unlabelled=queued_count,
        recent=recent,
        judge_usage=judge_usage,
        refusals_caught=refusals_caught,
        review_warning=find_review_warning(store, agent),
        guard=state.guard,
        pinned=state.pinned,
        certificate=state.certificate,
        withdrawn=state.withdrawn,
        damaged=tuple(sorted(damaged_versions)),
        suspicious=state.suspicious,
        trial=state.trial,
        judge=judge_trial,
    )


def _iterate_tool_statuses(
    state: LearningState,
    config: AgentConfig,
    tool_digests: Mapping[str, str],
    judge: str | None,
    unchecked_arguments: Mapping[str, Sequence[str]],
) -> Iterator[ToolStatus]:
    """Yield the status of each tool that has no unconditional rule."""
    policy, certificate = config.policy, state.certificate
    # If no agent has run on the store, use the certificate's tools and agent model.
    model = certificate.models[0] if certificate and not config.tools else config.model
    for tool in config.tools or (certificate.tools if certificate else ()):
        if policy.default_action or any(r.is_unconditional for r in policy.list_tool_rules(tool)):
            continue
        digest, arguments = tool_digests.get(tool), tuple(unchecked_arguments.get(tool, ()))
        permission = state.get_permission(tool, model, policy, tool_digest=digest, judge=judge)
        if arguments:
            permission = Permission.deny(_describe_unchecked_arguments(tool, arguments))
        judge_permission = state.get_judge_permission(
            judge or "", tool, model, policy, tool_digest=digest
        )
        act_threshold = policy.get_costs(tool).thresholds.act
        threshold, judge_threshold = (
            None if p.threshold is None else max(p.threshold, act_threshold)
            for p in (permission, judge_permission)
        )
        is_asked = threshold is None and judge_threshold is None
        yield ToolStatus(
            tool=tool,
            limit=policy.get_wrong_act_limit(tool),
            threshold=threshold,
            judge_threshold=judge_threshold,
            unchecked_arguments=arguments,
            why_not=permission.denial_reason if is_asked else None,
        )


def _describe_unchecked_arguments(tool: str, arguments: Sequence[str]) -> str:
    names = ", ".join(f"`{argument}`" for argument in arguments)
    return (
        f"The scorer cannot check {names} of {tool}: it cannot tell approved values from "
        "corrupted ones. Such a tool needs a judge, a rule or a grant."
    )


def _count_recent_calls(samples: Sequence[SampledCall]) -> RecentCallCounts:
    # Counting a pending spot check would reveal it to its reviewer.
    acts = [sample for sample in samples if sample.base_route == "act" and not sample.is_pending]
    return RecentCallCounts(
        calls=len(samples),
        would_act=len(acts),
        checked=sum(act.allowed is not None for act in acts),
        wrong=sum(act.is_flagged or act.allowed is False for act in acts),
        flagged=sum(act.is_flagged for act in acts),
    )


def _describe_certified_risk(
    state: LearningState, judge_trial: JudgeTrial | None, tools: Sequence[ToolStatus]
) -> str:
    """State the highest bound among the scopes under which a tool may act."""
    scorer_scopes = _list_scopes(state.certificate, [t for t in tools if t.threshold is not None])
    judge_scopes = _list_scopes(
        judge_trial.certificate if judge_trial else None,
        [t for t in tools if t.judge_threshold is not None],
    )
    if not (limits := [scope.limit for scope in (*scorer_scopes, *judge_scopes)]):
        return "No certificate is in force."
    bound = format_percent(max(limits))
    risk = f"At most {bound} wrong when tested, with {CONFIDENCE:.0%} confidence."
    if any(scope.judge for scope in scorer_scopes):
        risk += " The scorer's bound and the judge's can add up."
    return risk


def _list_scopes(certificate: Certificate | None, tools: Sequence[ToolStatus]) -> list[Scope]:
    scopes = certificate.scopes if certificate else ()
    return [scope for scope in scopes if any(tool.tool in scope.tools for tool in tools)]


def _iter_backlog_steps(pending_count: int, unlabelled_count: int) -> Iterator[str]:
    if pending_count:
        yield f"Decide {format_count(pending_count, 'waiting review')}: `sayso review work`."
    if unlabelled_count:
        yield f"{format_count(unlabelled_count, 'imported call')} to label: `sayso guard label`."


def _iter_next_steps(
    state: LearningState,
    policy: Policy,
    overview: CallOverview,
    tools: Sequence[ToolStatus],
    *,
    has_judge: bool,
) -> Iterator[str]:
    is_certified = [tool.why_not is None for tool in tools]
    if not overview.calls:
        yield "Run the agent, or learn from recorded runs: `sayso guard import`."
    if policy.shadow and any(is_certified):
        yield "Set `shadow = false` in the policy, so that certified calls run alone."
    if state.pinned:
        yield "Let learning replace the pinned guard: `sayso guard unpin`."
    if overview.asked >= _MIN_ASK_COUNT_FOR_ADVICE:
        yield "Turn repeated approvals into rules: `sayso policy suggest`."
        if not has_judge and not all(is_certified):
            yield "Add a judge, which usually earns a certificate sooner: `judge=` or `--judge`."


def _format_headline(acting_tools: Sequence[str], policy: Policy, overview: CallOverview) -> str:
    if not acting_tools:
        has_allow_rule = "allow" in (policy.default_action, *(r.action for r in policy.rules))
        has_grant = any(g.calls for g in overview.unattended if g.authority == "grant")
        exceptions = " and ".join(["rules"] * has_allow_rule + ["grants"] * has_grant)
        return f"Nothing runs alone today{f', but for what {exceptions} allow' * bool(exceptions)}."
    prefix = "Shadow mode: would run alone" if policy.shadow else "Runs alone today"
    return f"{prefix}, when the guard is sure enough: {', '.join(acting_tools)}."


def _describe_state(
    state: LearningState,
    judge_trial: JudgeTrial | None,
    policy: Policy,
    tools: Sequence[ToolStatus],
    recent: RecentCallCounts,
    check_rate: float | None,
) -> Iterator[str]:
    if state.guard:
        yield f"Guard {state.guard} is in use{', and pinned' * state.pinned}."
    unchecked_tools = [tool for tool in tools if tool.unchecked_arguments]
    if state.certificate:
        yield from state.certificate.describe_scopes()
        reasons = (tool.why_not for tool in tools if tool not in unchecked_tools)
        yield from dict.fromkeys(filter(None, reasons))
    elif state.withdrawn:
        yield f"The certificate was withdrawn: {state.withdrawn}"
    yield from (
        _describe_unchecked_arguments(t.tool, t.unchecked_arguments) for t in unchecked_tools
    )
    if state.trial and state.trial.failing_tools:
        names = ", ".join(state.trial.failing_tools)
        yield f"The scorer was wrong too often to cover: {names}."
    if judge_trial:
        yield from describe_judge_tools(judge_trial)
    if check_rate is not None and not policy.shadow:
        suffix = ", raised after a wrong act" * state.suspicious
        yield f"Spot checks: {check_rate:.0%} of the calls that would run alone{suffix}."
    if recent.would_act:
        yield (
            f"Of the last {format_count(recent.calls, 'call')} that no rule or grant decided, "
            + (
                f"{recent.would_act:,} would have run alone: {recent.checked:,} checked"
                if policy.shadow
                else f"{recent.checked:,} were spot-checked"
            )
            + f", and {recent.wrong - recent.flagged:,} of those refused."
            + f" {format_count(recent.flagged, 'act')} flagged as wrong." * bool(recent.flagged)
        )


def _describe_guard_replacement(label_count: int, *, is_pinned: bool) -> str:
    """Describe how a damaged or outdated active guard gets replaced."""
    if is_pinned:
        return "It is pinned. To have it replaced, run `sayso guard unpin`."
    if label_count < FIRST_FIT_LABEL_COUNT:
        remaining_labels = format_count(FIRST_FIT_LABEL_COUNT - label_count, "more answer")
        return f"A refit will replace it after {remaining_labels}. You can also install a guard."
    return "The next round of learning replaces it: `sayso guard learn`."
