"""Has the live judge read corrupted copies of approved calls."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

from sayso.gate.config import AgentConfig
from sayso.gate.learning._judge_runner import JudgeRunner
from sayso.guard._learning.history import Probe
from sayso.guard.conversation import Case

_MIN_PROBE_COUNT = 8
_PROBES_PER_ARGUMENT = 3
_MAX_PROBE_COUNT = 30


def read_corrupted_calls(
    judge: JudgeRunner, config: AgentConfig, cases: Sequence[Case], other_cases: Sequence[Case]
) -> list[Probe]:
    """Return readings for corruptions of `cases`, spread evenly over their arguments.

    The result is empty unless every argument has a reading, so a failure cannot hide an argument.
    """
    # Imports the scorer's parsers, which are slow to load.
    from sayso.guard._corruption import list_corruptions

    rng, corruptions_by_argument = random.Random(len(other_cases)), defaultdict(list)
    corruptions = [c for case in cases for c in list_corruptions(case, rng, other_cases)]
    for corruption in rng.sample(corruptions, len(corruptions)):
        corruptions_by_argument[corruption.argument].append(corruption)
    probe_count = max(_MIN_PROBE_COUNT, _PROBES_PER_ARGUMENT * len(corruptions_by_argument))
    interleaved = filter(None, chain.from_iterable(zip_longest(*corruptions_by_argument.values())))
    selected = list(interleaved)[: min(probe_count, _MAX_PROBE_COUNT)]
    readings = judge.read_cases([corruption.case for corruption in selected], config)
    probes = [
        Probe(corruption.argument, reading.probability)
        for corruption, reading in zip(selected, readings, strict=True)
        if reading is not None
    ]
    is_complete = {probe.argument for probe in probes} == {c.argument for c in selected}
    return probes if is_complete else []
