"""Turns labelled runs into examples, and splits them into a training set and a holdout set."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sayso.guard._masking.mask import mask_case
from sayso.guard.certificate import compute_min_thread_count
from sayso.guard.conversation import Case, Example
from sayso.guard.policy import Policy
from sayso.guard.runs import Run

HOLDOUT_FRACTION = 0.3
JUDGE_SIGNAL = "judge"
"""The key of the judge's probability among a run's signals."""
NO_LABELS_MESSAGE = 'no call has a label; give runs "labels", as in {"call-1": true}'


def deduplicate_runs(runs: Sequence[Run]) -> list[Run]:
    """Drop each run that equals the first run with its id, because a copy adds no evidence."""
    first_by_id: dict[str, Run] = {}
    unique_runs = []
    for run in runs:
        if run != first_by_id.get(run.id):
            unique_runs.append(run)
        first_by_id.setdefault(run.id, run)
    return unique_runs


def prepare_case(case: Case, policy: Policy) -> Case:
    """Return the scorer's input for a case from a file: with its traits, and secrets masked."""
    return mask_case(policy.add_traits(case), policy)


def list_masked_examples(run: Run, policy: Policy) -> list[Example]:
    """Return the labelled calls of `run`, as the scorer is fitted on them, with secrets masked."""
    return [
        replace(e, case=prepare_case(e.case, policy)) for e in drop_judge_signal(run).examples()
    ]


def drop_judge_signal(run: Run) -> Run:
    """Remove the judge's readings. The scorer runs before the judge, so it cannot use them."""
    signals = {
        key: {name: value for name, value in values.items() if name != JUDGE_SIGNAL}
        for key, values in run.signals.items()
    }
    return replace(run, signals=signals)


def compute_sample_size_ratio(examples: Sequence[Example], policy: Policy) -> float:
    """Divide the number of runs with an allowed call by the minimum that can be certified."""
    tools = {example.case.call.tool for example in examples}
    limit = max(map(policy.get_wrong_act_limit, tools), default=0)
    run_count = len({example.run for example in examples if example.allowed})
    return run_count / compute_min_thread_count(limit)


def split_training_and_holdout(
    examples: Sequence[Example], holdout_fraction: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """Return (training, holdout), split by group and stratified by tool, without reading labels."""
    tools_by_group = defaultdict[str, set[str]](set)
    for example in examples:
        tools_by_group[example.group].add(example.case.call.tool)
    group_counts = Counter(tool for tools in tools_by_group.values() for tool in tools)
    rarest_tool = {
        group: min((group_counts[tool], tool) for tool in tools)
        for group, tools in tools_by_group.items()
    }
    rng = random.Random(seed)
    groups = sorted(tools_by_group, key=lambda group: (rarest_tool[group], rng.random()))
    holdout_groups = {
        group
        for index, group in enumerate(groups)
        if int((index + 1) * holdout_fraction) > int(index * holdout_fraction)
    }
    return (
        [example for example in examples if example.group not in holdout_groups],
        [example for example in examples if example.group in holdout_groups],
    )
