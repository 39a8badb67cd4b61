"""Divides calls into units, which the sequential tests and the scorer's folds count once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sayso.guard.conversation import Example

FIRST_UNIT_TURN_COUNT = 20
"""A thread's first turns are one unit, because a thread may be wrong as a whole."""
LATER_UNIT_TURN_COUNT = 3
"""Each further block of this many turns is one unit, because wrong turns come in bursts."""
LATER_UNIT_LOSS_FACTOR = 2
"""The weight of a wrong act in such a block. It offsets bursts that span adjacent blocks."""


class UnitAssignment(NamedTuple):
    """The index of each call's unit, and for each unit the factor on its loss."""

    indices: list[int]
    loss_factors: list[int]


def assign_units(thread_turn_pairs: Iterable[tuple[str, str]]) -> UnitAssignment:
    """Assign calls to units, given their threads and turns. Units are numbered as they begin."""
    units = dict[tuple[str, int], int]()
    indices = [units.setdefault(block, len(units)) for block in _iterate_blocks(thread_turn_pairs)]
    return UnitAssignment(indices, [LATER_UNIT_LOSS_FACTOR if index else 1 for _, index in units])


def regroup_examples(examples: Sequence[Example], turns: Iterable[str]) -> list[Example]:
    """Return the chronological `examples` with one group for each unit of each run."""
    blocks = _iterate_blocks(zip((example.run for example in examples), turns, strict=True))
    return [
        replace(example, group=f"{run}\n{index}" if index else run)
        for example, (run, index) in zip(examples, blocks, strict=True)
    ]


def _iterate_blocks(thread_turn_pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, int]]:
    """Yield each call's thread, and the index of its unit in that thread."""
    turn_indices_by_thread = defaultdict[str, dict[str, int]](dict)
    for thread, turn in thread_turn_pairs:
        turn_indices = turn_indices_by_thread[thread]
        later_index = turn_indices.setdefault(turn, len(turn_indices)) - FIRST_UNIT_TURN_COUNT
        yield thread, 0 if later_index < 0 else 1 + later_index // LATER_UNIT_TURN_COUNT
