"""Lists threads, and describes each step of one thread."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from pydantic import computed_field
from pydantic_core import from_json

from sayso.audit._descriptions import describe_record, format_timestamp
from sayso.audit._fork_settings import explain_unapplied_costs
from sayso.audit._options import validate_limit
from sayso.audit._seals import ErasureMarker, find_erasure_marker
from sayso.audit.integrity._checks import IntegrityProblem, find_thread_problems
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._storage import audit_queries
from sayso.gate._storage.audit_queries import RecordRow
from sayso.gate._storage.event_log import parse_step
from sayso.gate._storage.reviews import list_thread_reviews
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow, get_thread
from sayso.gate.errors import StoreDamaged, ThreadDamaged
from sayso.gate.limits import validate_name
from sayso.gate.records import MessageRecord, Record, Step, VerdictRecord
from sayso.guard.base_model import FrozenModel

_MAX_TIMESTAMP = 1e11


class ThreadInfo(FrozenModel):
    """A thread's metadata.

    Attributes:
        steps: The number of steps.
        head: The digest of the last step.
        parent: The thread that a fork was copied from, at `parent_step`.
        live_model: The model that a fork really calls.
        live_tools: The tools that a fork really runs.
    """

    id: str
    agent: str
    owner: str | None
    source: str | None
    created_at: float
    steps: int
    head: str
    parent: str | None
    parent_step: int | None
    erased_at: float | None
    live_model: str | None = None
    live_tools: tuple[str, ...] = ()


class TimelineEntry(FrozenModel):
    """One step, with a description of its `record`.

    Attributes:
        details: Further lines, such as evidence and versions.
        damage: Why the step fails verification. `title` and `details` then show that too.
    """

    step: int
    at: float
    kind: str
    title: str
    text: str = ""
    details: tuple[str, ...] = ()
    call: str | None = None
    tool: str | None = None
    record: Record | None = None
    damage: str | None = None


class Timeline(FrozenModel):
    """The result of `show`.

    Attributes:
        erasure: Set if the thread was erased. Its entries then have only a kind and a time.
        problems: What `verify` reports for the thread.
        notes: Why a fork's new costs did not determine a route.
    """

    thread: ThreadInfo
    entries: tuple[TimelineEntry, ...]
    forks: tuple[str, ...] = ()
    erasure: ErasureMarker | None = None
    problems: tuple[IntegrityProblem, ...] = ()
    notes: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """The thread's metadata in one line."""
        thread = self.thread
        parts = [f"{thread.steps:,} steps", f"agent {thread.agent}"]
        parts += [f"source {thread.source}"] if thread.source else []
        parts += [f"owner {thread.owner}"] if thread.owner else []
        parts += [f"fork of {thread.parent} at step {thread.parent_step}"] if thread.parent else []
        parts += [f"live tools: {', '.join(thread.live_tools)}"] if thread.live_tools else []
        parts += ["damaged"] if self.problems else []
        if self.erasure:
            reason = f" ({self.erasure.reason})" if self.erasure.reason else ""
            parts.append(f"erased by {self.erasure.by}{reason}")
        return ", ".join(parts)


def show(store: Store, thread: str, *, mask: OutputMask | None = None) -> Timeline:
    """Describe every step of a thread, oldest first.

    The verdict of a pending call omits its routing inputs, which would reveal a spot check.

    Args:
        store: A store or a `Bundle`.
        thread: The thread's name.
        mask: Masks the secrets. The default is the thread's own mask.

    Returns:
        The timeline. Damaged steps are marked, and raise no error.

    Raises:
        NotFound: There is no such thread.
    """
    with audit_queries.begin_snapshot_read(store) as db:
        row = get_thread(db, thread)
        steps = [_parse_step_leniently(row, r) for r in audit_queries.list_record_rows(db, thread)]
        problems = find_thread_problems(store, db, row)
        reviews = list_thread_reviews(db, thread)
        labels = audit_queries.list_thread_labels(db, thread)
        forks = audit_queries.list_fork_ids(db, thread)
        erasure = None if row.erased_at is None else find_erasure_marker(db, thread)
    pending_calls = {r.call for r in reviews if r.status == "pending"}
    unknown_calls = {
        r.call for r in reviews if r.kind == "outcome" and r.status in ("reject", "expire")
    }
    flags = {f.call: f for f in labels if f.source == "flag" and f.withdrawn_at is None}
    mask = mask or build_thread_mask(store, thread, steps)
    steps = [mask.apply(step) for step in steps]
    entries, tools_by_call = [], {}
    for step in steps:
        record, flag_details = step.record, []
        if isinstance(record, VerdictRecord):
            tools_by_call[record.call] = record.tool
            if flag := flags.get(record.call):
                text = f"Flagged as wrong by {flag.by} at {format_timestamp(flag.at)}."
                flag_details.append(f"{text} {mask.mask_text(flag.reason)}".strip())
            if record.call in pending_calls:
                record = record.model_copy(update={"grounds": {}})
        visible_step = replace(step, record=record)
        entries.append(_build_entry(visible_step, tools_by_call, unknown_calls, flag_details))
    return Timeline(
        thread=_build_thread_info(row),
        entries=_mark_damage(row, entries, problems),
        forks=tuple(forks),
        erasure=erasure,
        problems=tuple(problems),
        notes=tuple(explain_unapplied_costs(store, row, steps)),
    )


def threads(
    store: Store, *, person: str | None = None, limit: int = 100, after: str | None = None
) -> list[ThreadInfo]:
    """List a store's threads, newest first.

    Args:
        store: A store or a `Bundle`.
        person: Someone who owns the thread or decided one of its calls.
        limit: The maximum number of threads.
        after: The last thread of the previous page.

    Returns:
        One page of threads, including forks and erased threads.
    """
    if person is not None:
        validate_name("the person", person)
    with store.read() as db:
        cursor = None if after is None else get_thread(db, after)
        rows = audit_queries.list_newest_threads(db, validate_limit(limit), cursor, person)
    return [_build_thread_info(row) for row in rows]


def _parse_step_leniently(thread: ThreadRow, row: RecordRow) -> Step:
    """Like `parse_step`, but a damaged `row` gives a step with its readable fields."""
    try:
        record = parse_step(thread.id, row).record
    except ThreadDamaged:
        record = None
    at = row.at if isinstance(row.at, float) and 0 <= row.at < _MAX_TIMESTAMP else thread.created_at
    return Step(thread.id, row.step, record.kind if record else str(row.kind), at, record)


def _build_entry(
    step: Step,
    tools_by_call: Mapping[str, str],
    unknown_calls: Container[str],
    extra_details: Sequence[str],
) -> TimelineEntry:
    if (record := step.record) is None:
        title = f"{step.kind} (erased)"
        return TimelineEntry(step=step.id, at=step.at, kind=step.kind, title=title)
    call_id = record.notes.get("call") if isinstance(record, MessageRecord) else record.call
    tool = tools_by_call.get(call_id or "")
    description = describe_record(
        record, tool or "a tool", is_left_unknown=call_id in unknown_calls
    )
    return TimelineEntry(
        step=step.id,
        at=step.at,
        kind=step.kind,
        title=description.title,
        text=description.text,
        details=(*extra_details, *description.details),
        call=call_id,
        tool=tool,
        record=record,
    )


def _mark_damage(
    thread: ThreadRow, entries: Sequence[TimelineEntry], problems: Sequence[IntegrityProblem]
) -> tuple[TimelineEntry, ...]:
    """Mark each entry that has a problem, and insert a placeholder for a removed step."""
    entries_by_step = {entry.step: entry for entry in entries}
    causes_by_step = defaultdict[int, list[str]](list)
    for problem in problems:
        if problem.step is not None:
            causes_by_step[problem.step].append(problem.says)
    for entry in entries:
        if entry.record is None and thread.erased_at is None:
            causes_by_step.setdefault(entry.step, ["its content cannot be read"])
    for step, causes in causes_by_step.items():
        placeholder = TimelineEntry(step=step, at=thread.created_at, kind="missing", title="")
        entry, damage = entries_by_step.get(step, placeholder), "; ".join(causes)
        title = f"DAMAGED: {entry.title if entry.record else f'{entry.kind} record'}"
        details = (f"Do not trust this step: {damage}.", *entry.details)
        entries_by_step[step] = entry.model_copy(
            update={"title": title, "details": details, "damage": damage}
        )
    return tuple(entries_by_step[step] for step in sorted(entries_by_step))


def _build_thread_info(row: ThreadRow) -> ThreadInfo:
    # Plain JSON, so that a fork from a newer release can still be listed.
    try:
        fork_settings = from_json(row.fork or "{}")
    except ValueError:
        raise StoreDamaged(f'the settings of fork "{row.id}" are damaged') from None
    return ThreadInfo(
        steps=row.length,
        live_model=fork_settings.get("model"),
        live_tools=fork_settings.get("live_tools", ()),
        **{name: getattr(row, name) for name in row._fields if name in ThreadInfo.model_fields},
    )
