"""Compares two threads, from the first step at which they differ."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from pydantic import computed_field
from rapidfuzz.distance import Indel

from sayso.audit.timeline import Timeline, TimelineEntry, show
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._storage.store import Store
from sayso.gate.errors import NotFound
from sayso.gate.records import EffectRecord
from sayso.guard.base_model import FrozenModel


class DiffRow(FrozenModel):
    """Two aligned steps. One is None if the other has no counterpart."""

    left: TimelineEntry | None
    right: TimelineEntry | None
    same: bool


class DiffSection(NamedTuple):
    """Consecutive rows that all differ or are all equal. Differences are numbered from 1."""

    difference_number: int | None
    rows: tuple[DiffRow, ...]


class Diff(FrozenModel):
    """The result of `diff`.

    Attributes:
        shared: The length of the threads' common prefix, in steps.
        rows: All steps after the common prefix.
        notes: Where a thread is damaged, and where a fork's new costs did not determine a route.
    """

    left: str
    right: str
    shared: int
    rows: tuple[DiffRow, ...]
    notes: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def difference_count(self) -> int:
        """The number of runs of consecutive rows that differ."""
        return sum(section.difference_number is not None for section in self.list_sections())

    def list_sections(self) -> list[DiffSection]:
        """Split `rows` into alternating differences and runs of equal rows."""
        # `rows` follow the common prefix, so the first section is a difference.
        return [
            DiffSection(None if is_same else index // 2 + 1, tuple(rows))
            for index, (is_same, rows) in enumerate(groupby(self.rows, lambda row: row.same))
        ]


def diff(store: Store, left: str, right: str) -> Diff:
    """Align the steps of two threads by their content, ignoring ids and times.

    Args:
        store: A store or a `Bundle`.
        left: The name of one thread, typically a fork's parent.
        right: The name of the other.

    Returns:
        The aligned steps that follow the common prefix.

    Raises:
        NotFound: A thread does not exist, or was erased.
    """
    # One mask covers both threads, so that different secrets get different placeholders.
    mask = build_thread_mask(store, left, related_threads=[right])
    timelines = _read_timeline(store, left, mask), _read_timeline(store, right, mask)
    rows = list(_iter_aligned_rows(timelines[0].entries, timelines[1].entries))
    shared = next((index for index, row in enumerate(rows) if not row.same), len(rows))
    notes = [f"Damaged: {problem}." for timeline in timelines for problem in timeline.problems]
    notes += [note for timeline in timelines for note in timeline.notes]
    return Diff(
        left=left, right=right, shared=shared, rows=tuple(rows[shared:]), notes=tuple(notes)
    )


def _iter_aligned_rows(
    left: Sequence[TimelineEntry], right: Sequence[TimelineEntry]
) -> Iterator[DiffRow]:
    """Align by a longest common subsequence, matching a repeated step as early as possible."""
    ids_by_key: dict[Hashable, int] = {}
    left_ids, right_ids = (
        [ids_by_key.setdefault(_get_comparison_key(entry), len(ids_by_key)) for entry in entries]
        for entries in (left, right)
    )
    # Distinct final items stop `Indel` from matching the common suffix first, which would pair
    # the last turn of a short fork with the last turn of its parent.
    opcodes = Indel.opcodes([*left_ids, len(ids_by_key)], [*right_ids, len(ids_by_key) + 1])
    for is_same, group in groupby(opcodes, lambda opcode: opcode.tag == "equal"):
        run = list(group)
        left_run = left[run[0].src_start : run[-1].src_end]
        right_run = right[run[0].dest_start : run[-1].dest_end]
        for left_entry, right_entry in zip_longest(left_run, right_run):
            yield DiffRow(left=left_entry, right=right_entry, same=is_same)


def _read_timeline(store: Store, thread: str, mask: OutputMask) -> Timeline:
    timeline = show(store, thread, mask=mask)
    if timeline.thread.erased_at is not None:
        raise NotFound(f'thread "{thread}" was erased')
    return timeline


def _get_comparison_key(entry: TimelineEntry) -> Hashable:
    if isinstance(entry.record, EffectRecord):
        return entry.tool, entry.record.state, entry.text
    return entry.title, entry.text, entry.details if entry.kind in ("message", "decision") else ()
