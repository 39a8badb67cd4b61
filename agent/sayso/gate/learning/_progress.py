"""Describes how many answers a trial or a retest still needs, or why it will not pass."""

from collections.abc import Collection, Iterable, Iterator

from sayso.gate.learning.judge_usage import JudgeUsage
from sayso.guard._learning.state import JudgeTrial, LearningState, Trial, TrialProgress
from sayso.guard.formatting import format_count, format_percent, round_up_count

_MIN_LABELS_FOR_DIAGNOSIS = 40
_MIN_WRONG_FOR_DIAGNOSIS = 3


def describe_scorer_progress(state: LearningState, label_count: int) -> str | None:
    """Describe what the scorer's next fit or certificate requires."""
    labels_until_fit = format_count(max(1, state.refit_at - label_count), "more answer")
    if state.guard is None:
        return f"The first guard will be fitted after {labels_until_fit}."
    if (trial := state.trial) is None:
        return None
    subject = "The guard" if trial.guard == state.guard else f"The next guard, {trial.guard},"
    refit = "" if state.pinned else f" The next refit is due after {labels_until_fit}."
    if trial.costlier:
        return f"{subject} has passed its retest, but would ask more than the guard in use.{refit}"
    if trial.retest_calls is not None:
        calls = format_count(trial.retest_calls, "more call")
        return f"{subject} needs about {calls} that it is sure of, to pass its retest."
    if trial.progress is None:
        return None
    return _describe_progress("The guard", trial.progress) + refit * (not trial.progress.calls)


def describe_judge_progress(trial: JudgeTrial | None, usage: JudgeUsage | None) -> str | None:
    """Describe what the judge's certificate requires. `trial` is None before the first round."""
    if usage and 0 < usage.calls == usage.failures:
        return (
            "The judge cannot be certified: every request to it has failed. "
            "The review of each call shows the cause."
        )
    progress = trial.progress if trial else TrialProgress()
    return _describe_progress("The judge", progress) if progress else None


def describe_judge_tools(trial: JudgeTrial) -> Iterator[str]:
    """Describe the judge's certificate, and each tool that it leaves out for a reason."""
    if trial.certificate:
        yield from trial.certificate.describe_scopes(is_judge=True)
    elif trial.withdrawn:
        yield f"The judge's certificate was withdrawn: {trial.withdrawn}"
    for tool, arguments in trial.unproven_tools.items():
        if arguments:
            names = ", ".join(f"`{argument}`" for argument in arguments)
            yield f"The judge cannot check {names} of {tool}: it accepted corrupted values there."
        else:
            yield (
                f"The judge has not yet read corrupted calls of {tool}. That takes a learning "
                "round in a process that has the judge."
            )
    if trial.failing_tools:
        yield f"The judge was wrong too often to cover: {', '.join(trial.failing_tools)}."


def describe_retests(
    trials: Iterable[Trial], model: str, asked_tools: Collection[str]
) -> Iterator[str]:
    """Describe the shortest open retest of the agent's `model`, and that of `asked_tools`."""
    model_counts, tool_counts = list[int](), dict[str, int]()
    for trial in trials:
        model_counts += filter(None, [trial.model_retests.get(model)])
        for tool, count in trial.tool_retests.items():
            if tool in asked_tools:
                tool_counts[tool] = min(count, tool_counts.get(tool, count))
    if model_counts:
        answers = format_count(min(model_counts), "more answer")
        yield f"The agent model {model or '(unnamed)'} needs about {answers} to pass its retest."
    if tool_counts:
        answers = format_count(max(tool_counts.values()), "more answer")
        yield f"The retest of {', '.join(sorted(tool_counts))} needs about {answers}."


def _describe_progress(subject: str, progress: TrialProgress) -> str:
    if progress.waiting:
        pending_calls = format_count(progress.waiting, "call")
        return f"{subject} cannot be certified while {pending_calls} go unanswered."
    has_enough_labels = progress.labels >= _MIN_LABELS_FOR_DIAGNOSIS
    if progress.answers is None:
        if not has_enough_labels:
            return f"{subject} is on trial, and has not yet been sure of a call that was answered."
        return (
            f"{subject} will not be certified at this rate: it was sure of none of "
            f"{format_count(progress.labels, 'answered call')}."
        )
    wrong_rate = progress.wrong / progress.calls
    if progress.wrong >= _MIN_WRONG_FOR_DIAGNOSIS and wrong_rate >= progress.limit:
        return (
            f"{subject} will not be certified at this rate: people refused {progress.wrong:,} of "
            f"the {format_count(progress.calls, 'call')} that it was sure of ({wrong_rate:.1%}), "
            f"against a limit of {format_percent(progress.limit)}."
        )
    answers = format_count(round_up_count(progress.answers), "more answer")
    text = (
        f"{subject} needs about {answers} for a certificate, if it makes no mistake. So far: "
        f"{format_count(progress.calls, 'call')} that it was sure of, "
        f"{format_count(progress.wrong, 'mistake')}."
    )
    if has_enough_labels and progress.calls > 4 * progress.units:
        text += (
            f" They count as {progress.units:,}, because calls of one turn or thread are "
            "correlated. Short, separate threads are faster."
        )
    return text
