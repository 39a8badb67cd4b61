"""Verifies a store, and seals it so that later changes can be detected."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from pydantic import computed_field

from sayso.audit._options import ProgressCallback
from sayso.audit._seals import SealBody, SealedHead, append_seal, compute_sealed_head
from sayso.audit.bundle import Bundle
from sayso.audit.integrity._checks import IntegrityChecker, IntegrityProblem, is_config_intact
from sayso.gate._storage.audit_queries import (
    begin_snapshot_read,
    find_stored_guard,
    get_thread_ids_by_table,
    list_config_rows,
    list_threads,
)
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow
from sayso.gate.errors import StoreDamaged
from sayso.guard.base_model import FrozenModel
from sayso.guard.errors import InputError
from sayso.guard.formatting import format_count


class Seal(FrozenModel):
    """A seal. Keep its `digest` where nobody with write access to the store can change it."""

    number: int
    at: float
    digest: str


class Verification(FrozenModel):
    """The result of `verify`.

    Attributes:
        head: The digest of the latest seal.
        unsealed: The number of records that no seal covers.
        erased: The erased threads.
        amended: The number of verdicts from which an erasure removed a precedent.
        masked: The number of a bundle's records that match its export, but that cannot be compared
            with the original hash chain.
    """

    threads: int
    records: int
    head: str | None
    unsealed: int
    erased: tuple[str, ...]
    amended: int
    masked: int
    problems: tuple[IntegrityProblem, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """The numbers of problems, records and threads, in one sentence."""
        problems = format_count(len(self.problems), "problem") if self.problems else "No problem"
        records = format_count(self.records, "record")
        return f"{problems} in {records} of {format_count(self.threads, 'thread')}."

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[str]:
        """What the verification does not cover."""
        notes = [f"The latest seal is {self.head}." if self.head else "Nothing is sealed yet."]
        for count, noun, description in (
            (self.unsealed, "record", "not yet sealed, so a truncation or rewrite is undetectable"),
            (len(self.erased), "thread", "erased"),
            (self.amended, "verdict", "amended by an erasure, in their precedents only"),
            (self.masked, "record", "masked, and checked only against the export's own seal"),
        ):
            if count:
                notes.append(f"{format_count(count, noun)} {description}.")
        return notes


def verify(
    store: Store,
    head: str | None = None,
    *,
    threads: Collection[str] | None = None,
    progress: ProgressCallback = lambda done, total: None,
) -> Verification:
    """Check every hash chain, and compare the other tables with the chains. Nothing is written.

    Args:
        store: A store or a `Bundle`.
        head: A digest that was kept outside the store: a seal's, or the head of one thread.
        threads: The threads to check. With the default, all are checked, and removed ones reported.
        progress: Receives the number of checked threads, and the total.

    Returns:
        The problems, and counts of what was checked.

    Raises:
        InputError: `head` is not 64 hexadecimal characters.
    """
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head := head.strip().lower()):
        raise InputError("`head` must be a digest of 64 hexadecimal characters")
    with begin_snapshot_read(store) as db:
        checker = IntegrityChecker(store, db)
        has_head = head is None or any(row.digest == head for row in checker.seals)
        thread_rows = list_threads(db, threads)
        record_count = unsealed_count = 0
        for done, thread in enumerate(thread_rows, 1):
            rows, _ = checker.read_thread_and_collect_problems(thread)
            sealed_length = max((h.length for h in checker.heads.get(thread.id, ())), default=0)
            record_count += len(rows)
            unsealed_count += max(0, len(rows) - sealed_length)
            has_head = has_head or any(row.digest == head for row in rows)
            progress(done, len(thread_rows))
        problems = list(checker.problems)
        if threads is None:
            problems += _find_removed_threads(store, checker, thread_rows)
        problems += [*_find_changed_configs(checker), *_find_changed_guards(checker)]
    if not has_head:
        message = "no seal or record has the given head digest: the log was truncated or rewritten"
        problems.append(IntegrityProblem(says=message))
    thread_ids = {thread.id for thread in thread_rows}
    return Verification(
        threads=len(thread_rows),
        records=record_count,
        head=str(checker.seals[-1].digest) if checker.seals else None,
        unsealed=unsealed_count,
        erased=tuple(thread for thread in checker.erased if thread in thread_ids),
        amended=sum(len(checker.amended.get(thread, ())) for thread in thread_ids),
        masked=sum(len(checker.masked.get(thread, ())) for thread in thread_ids),
        problems=tuple(problems),
    )


def seal(store: Store, progress: ProgressCallback = lambda done, total: None) -> Seal:
    """Append a seal that covers the current head of every thread.

    Args:
        store: The store to seal.
        progress: Receives the number of checked threads, and the total.

    Returns:
        The new seal, or the latest one if no thread has changed since.

    Raises:
        StoreDamaged: A seal, or a thread that changed since it was sealed, fails verification.
    """
    heads: dict[str, SealedHead] = {}
    with begin_snapshot_read(store) as db:
        checker = IntegrityChecker(store, db)
        sealed_heads = {
            thread: max(h[:2] for h in history) for thread, history in checker.heads.items()
        }
        changed_threads = [
            thread
            for thread in list_threads(db)
            if thread.erased_at is None
            and sealed_heads.get(thread.id) != (thread.length, thread.head)
        ]
        for done, thread in enumerate(changed_threads, 1):
            rows, log = checker.read_thread_and_collect_problems(thread)
            if log is not None:
                heads[thread.id] = compute_sealed_head(log, rows)
            progress(done, len(changed_threads))
    if checker.problems:
        raise StoreDamaged(f"not sealed: {checker.problems[0]}; run `sayso audit verify`")
    if checker.seals and not heads:
        row = checker.seals[-1]
    else:
        with store.write() as db:
            row = append_seal(db, SealBody(heads=heads))
    return Seal(number=row.number, at=SealBody.model_validate_json(row.body).at, digest=row.digest)


def _find_removed_threads(
    store: Store, checker: IntegrityChecker, threads: Sequence[ThreadRow]
) -> Iterator[IntegrityProblem]:
    """Report each thread that a seal, a fork or a table refers to, but that `threads` lacks."""
    # A bundle may hold a fork without its parent.
    parents = [] if isinstance(store, Bundle) else [thread.parent for thread in threads]
    references: Mapping[str, Collection[str | None]] = {
        "a seal": checker.heads,
        "a fork": parents,
        **get_thread_ids_by_table(checker.db),
    }
    known_ids = {None, *(thread.id for thread in threads)}
    for source, thread_ids in references.items():
        for thread in sorted(map(str, set(thread_ids) - known_ids)):
            message = f"the thread was removed, but {source} refers to it"
            yield IntegrityProblem(thread=thread, says=message)
        known_ids.update(thread_ids)


def _find_changed_configs(checker: IntegrityChecker) -> Iterator[IntegrityProblem]:
    rows = list_config_rows(checker.db)
    for version in sorted(checker.config_versions - {row.version for row in rows}):
        yield IntegrityProblem(says=f"configuration {version}, which verdicts use, was removed")
    for row in rows:
        if not is_config_intact(row):
            message = f"configuration {row.version} (policy and tools) was changed"
            yield IntegrityProblem(says=message)


def _find_changed_guards(checker: IntegrityChecker) -> Iterator[IntegrityProblem]:
    for agent, version in sorted(checker.guard_keys):
        if (guard := find_stored_guard(checker.db, agent, version)) is None:
            yield IntegrityProblem(says=f"guard {version}, which verdicts use, was removed")
        elif not checker.is_guard_intact(guard):
            yield IntegrityProblem(says=f"guard {version} was changed")
