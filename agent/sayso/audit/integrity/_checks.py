"""The checks of one thread: its hash chain, its seals, and the rows derived from its records."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic_core import from_json

from sayso.audit._projection import project_rows
from sayso.audit._seals import (
    SEAL_FORMAT,
    ErasureMarker,
    SealBody,
    SealedHead,
    compute_seal_digest,
    iter_verdict_digests,
)
from sayso.audit._thread_log import ThreadLog
from sayso.audit.bundle import Bundle
from sayso.audit.integrity._grant_rows import project_grant_rows
from sayso.gate._serialization import compute_digest, to_json
from sayso.gate._storage import Connection
from sayso.gate._storage.audit_queries import (
    ConfigRow,
    RecordRow,
    StoredGuard,
    begin_snapshot_read,
    get_owner_keys_by_review,
    list_config_rows,
    list_record_rows,
    list_thread_calls,
)
from sayso.gate._storage.calls import CallRow
from sayso.gate._storage.event_log import compute_body_digest, compute_link_digest, parse_step
from sayso.gate._storage.grants import GrantRow, list_newest_grants
from sayso.gate._storage.reviews import list_thread_reviews
from sayso.gate._storage.seals import SealRow, list_seals
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow, get_thread
from sayso.gate._usernames import normalize_username
from sayso.gate.errors import NotFound, StoreDamaged, StoreError, ThreadDamaged
from sayso.gate.records import DecisionRecord
from sayso.gate.review import Review
from sayso.guard.base_model import FrozenModel

_WRONG_TYPE = "a column has a value of the wrong type"

# A step, or None for the whole thread, and a description of its damage.
_Finding = tuple[int | None, str]


class IntegrityProblem(FrozenModel):
    """A failed check. `says` describes it."""

    thread: str | None = None
    step: int | None = None
    says: str

    def __str__(self) -> str:
        location = "" if self.thread is None else f'thread "{self.thread}"'
        location += "" if self.step is None else f" step {self.step}"
        return f"{location}: {self.says}" if location else self.says


class IntegrityChecker:
    """Reads the seals, then checks threads one at a time and accumulates their `problems`.

    With `only_thread`, it parses only the seals that name that thread, and can check no other.
    `config_versions` and `guard_keys` (agent and version) collect what the checked verdicts name.
    The other attributes merge the fields of all `SealBody`s. Only a bundle may have masked records.
    """

    def __init__(self, store: Store, db: Connection, only_thread: str | None = None) -> None:
        self.db, self._store, self._is_bundle = db, store, isinstance(store, Bundle)
        self.problems: list[IntegrityProblem] = []
        self.config_versions: set[str] = set()
        self.guard_keys: set[tuple[str, str]] = set()
        self.seals = list_seals(db)
        self.heads = defaultdict[str, list[SealedHead]](list)
        self.erased: dict[str, ErasureMarker] = {}
        self.amended = defaultdict[str, dict[int, str]](dict)
        self.masked: dict[str, dict[int, str]] = {}
        self.scrubbed = defaultdict[str, list[str]](list)
        self._threads_with_masked_secrets: set[str] = set()
        previous_digest = ""
        for row in self.seals:
            if compute_seal_digest(previous_digest, str(row.body)) != row.digest:
                message = f"seal {row.number} was changed, or the previous seal was removed"
                self.problems.append(IntegrityProblem(says=message))
            elif only_thread is None or to_json(only_thread) in row.body:
                self._merge_seal(self._parse_seal_or_add_problem(row))
            previous_digest = str(row.digest)

    def read_thread_and_collect_problems(
        self, thread: ThreadRow
    ) -> tuple[list[RecordRow], ThreadLog | None]:
        """Return the thread's record rows, and its log unless it is damaged or erased."""
        rows, log = list_record_rows(self.db, thread.id), None
        try:
            findings = [
                *self._iter_hash_chain_findings(thread, rows),
                *self._iter_sealed_head_findings(thread, rows),
            ]
            if not findings and thread.erased_at is None:
                log = ThreadLog(thread, [parse_step(thread.id, row) for row in rows])
                findings += self._iter_verdict_digest_findings(log, rows)
            if not findings:
                findings += self._iter_derived_row_findings(log or ThreadLog(thread, []))
        except ThreadDamaged as error:
            findings = [(error.step, error.cause)]
        except TypeError, ValueError:
            findings = [(None, _WRONG_TYPE)]
        self.problems += [
            IntegrityProblem(thread=thread.id, step=step, says=says) for step, says in findings
        ]
        return rows, None if findings else log

    def is_body_intact(self, row: RecordRow) -> bool:
        """Return whether the body of `row` is the original, or a replacement that a seal lists."""
        sealed_digest = self.masked.get(row.thread, {}).get(row.step)
        if row.kind == "verdict":
            sealed_digest = sealed_digest or self.amended.get(row.thread, {}).get(row.step)
        expected_digest = sealed_digest or row.body_digest
        return compute_body_digest(row.salt or "", row.body or "") == expected_digest

    def is_guard_intact(self, guard: StoredGuard) -> bool:
        """Return whether the scorer of `guard` is the original, or a version that a seal lists."""
        expected_digests = (guard.version, *self.scrubbed.get(guard.version, ()))
        return hashlib.sha256(guard.scorer).hexdigest().startswith(expected_digests)

    def _parse_seal_or_add_problem(self, row: SealRow) -> SealBody:
        """Return the body of `row`. An unparsable one is reported, and counts as empty."""
        try:
            if from_json(row.body).get("format", SEAL_FORMAT) == SEAL_FORMAT:
                return SealBody.model_validate_json(row.body)
        except ValueError, AttributeError:
            self.problems.append(IntegrityProblem(says=f"seal {row.number} cannot be parsed"))
            return SealBody()
        raise StoreError(f"seal {row.number} has a newer format; upgrade sayso")

    def _merge_seal(self, body: SealBody) -> None:
        for thread, head in body.heads.items():
            self.heads[thread].append(head)
        for thread, digests in body.amended.items():
            self.amended[thread] |= digests
        for version, guard_digests in body.scrubbed.items():
            self.scrubbed[version] += guard_digests
        self.erased |= body.erased
        if self._is_bundle:
            self._threads_with_masked_secrets.update(body.blind)
            for thread, digests in body.masked.items():
                self.masked[thread] = self.masked.get(thread, {}) | digests

    def _iter_hash_chain_findings(
        self, thread: ThreadRow, rows: Sequence[RecordRow]
    ) -> Iterator[_Finding]:
        is_erased = thread.erased_at is not None
        if is_erased and thread.id not in self.erased:
            yield None, "`erased_at` is set, but no seal records an erasure"
        elif not is_erased and thread.id in self.erased:
            yield None, "a seal records its erasure, but `erased_at` is not set"
        previous_digest, expected_step = "", 1
        for row in rows:
            texts = row.kind, row.body_digest, row.digest, row.body or "", row.salt or ""
            if isinstance(row.at, float) and all(isinstance(text, str) for text in texts):
                yield from _iter_chain_link_findings(row, previous_digest, expected_step)
                yield from self._iter_body_findings(row, is_erased=is_erased)
            else:
                yield row.step, _WRONG_TYPE
            previous_digest, expected_step = str(row.digest), row.step + 1
        if expected_step <= thread.length:
            yield expected_step, _describe_removal(expected_step, thread.length)
        elif (expected_step - 1, previous_digest) != (thread.length, thread.head):
            yield None, "its head digest or length does not match its last record"

    def _iter_body_findings(self, row: RecordRow, *, is_erased: bool) -> Iterator[_Finding]:
        if row.body is None:
            if not is_erased:
                yield row.step, "the record's content was removed"
        elif is_erased:
            yield row.step, "the thread was erased, but this record has content"
        elif not self.is_body_intact(row):
            yield row.step, "the record was changed"

    def _iter_sealed_head_findings(
        self, thread: ThreadRow, rows: Sequence[RecordRow]
    ) -> Iterator[_Finding]:
        digests = {0: ""} | {row.step: row.digest for row in rows}
        for head in self.heads.get(thread.id, ()):
            if head.length > thread.length:
                yield (
                    thread.length + 1,
                    f"the thread was truncated; {head.length} steps were sealed",
                )
                return
            if digests.get(head.length, head.digest) != head.digest:
                yield head.length, "the sealed thread was rewritten at or before this step"
                return

    def _iter_verdict_digest_findings(
        self, log: ThreadLog, rows: Sequence[RecordRow]
    ) -> Iterator[_Finding]:
        heads = self.heads.get(log.thread.id)
        if heads and rows and log.thread.id not in self._threads_with_masked_secrets:
            digests = dict(enumerate(iter_verdict_digests(log, rows), 1))
            if any(head.verdict_digest not in (None, digests.get(head.length)) for head in heads):
                yield None, "its agent, owner, parent or a verdict changed after it was sealed"

    def _iter_derived_row_findings(self, log: ThreadLog) -> Iterator[_Finding]:
        thread = log.thread
        calls, reviews = project_rows(log)
        self.config_versions |= {call.setup for call in calls.values()}
        self.guard_keys |= {(thread.agent, call.guard) for call in calls.values() if call.guard}
        call_mismatches = {}
        for stored in list_thread_calls(self.db, thread.id):
            projected = calls[stored.id].apply_to(stored) if stored.id in calls else stored
            call_mismatches[stored.id] = _list_mismatched_columns(stored, projected)
        call_steps = {call_id: call.step for call_id, call in calls.items()}
        yield from _describe_mismatches("call", call_steps, call_mismatches)

        owner_keys, review_mismatches = get_owner_keys_by_review(self.db, thread.id), {}
        for row in list_thread_reviews(self.db, thread.id):
            expected = reviews[row.id].apply_to(row) if row.id in reviews else row
            review_mismatches[row.id] = _list_mismatched_columns(row, expected)
            if owner_keys[row.id] != normalize_username(thread.owner):
                review_mismatches[row.id].append("owner_key")
        # A review's row reflects its latest decision, or else its call's verdict.
        review_steps = {review_id: call_steps[r.call] for review_id, r in reviews.items()}
        for step in log.steps:
            if isinstance(step.record, DecisionRecord):
                review_steps[step.record.review] = step.id
        yield from _describe_mismatches("review", review_steps, review_mismatches)
        # A bundle has no grant rows, because a row's key would confirm a guessed secret.
        if not self._is_bundle:
            yield from self._iter_grant_row_findings(log)

    def _iter_grant_row_findings(self, log: ThreadLog) -> Iterator[_Finding]:
        try:
            grants = project_grant_rows(self._store, log)
        except NotFound, StoreDamaged, KeyError:
            yield None, "its grants cannot be checked, because their configuration is damaged"
            return
        mismatches = {
            row.id: _list_mismatched_columns(row, grants[row.id][1] if row.id in grants else row)
            for row in list_newest_grants(self.db, None, thread=log.thread.id)
        }
        steps = {grant_id: step for grant_id, (step, _) in grants.items()}
        yield from _describe_mismatches("grant", steps, mismatches)


def find_thread_problems(store: Store, db: Connection, thread: ThreadRow) -> list[IntegrityProblem]:
    """Return what `verify` reports for `thread` and for the configurations of its verdicts."""
    checker = IntegrityChecker(store, db, thread.id)
    _, log = checker.read_thread_and_collect_problems(thread)
    problems = [problem for problem in checker.problems if problem.thread is not None]
    config_rows = list_config_rows(db, checker.config_versions)
    changed_versions = {row.version for row in config_rows if not is_config_intact(row)}
    for call in log.calls.values() if log else ():
        if call.record.setup in changed_versions:
            message = f"its configuration {call.record.setup} (policy and tools) was changed"
            problems.append(IntegrityProblem(thread=thread.id, step=call.step, says=message))
    return problems


def verify_thread(store: Store, thread: str) -> list[IntegrityProblem]:
    """Run `find_thread_problems` in a new snapshot."""
    with begin_snapshot_read(store) as db:
        return find_thread_problems(store, db, get_thread(db, thread))


def is_config_intact(row: ConfigRow) -> bool:
    try:
        return compute_digest(json.loads(row.body)).startswith(row.version)
    except ValueError:
        return False


def _iter_chain_link_findings(
    row: RecordRow, previous_digest: str, expected_step: int
) -> Iterator[_Finding]:
    link = row.thread, row.step, row.kind, row.at, row.body_digest
    if row.step != expected_step:
        yield expected_step, _describe_removal(expected_step, row.step - 1)
    elif compute_link_digest(previous_digest, *link) != row.digest:
        yield row.step, "the hash chain is broken: the record was moved, inserted or changed"


def _describe_removal(first_step: int, last_step: int) -> str:
    if last_step <= first_step:
        return "the record was removed"
    return f"records {first_step} to {last_step} were removed"


def _list_mismatched_columns[Row: (CallRow, Review, GrantRow)](
    stored: Row, expected: Row
) -> list[str]:
    return [name for name, a, b in zip(stored._fields, stored, expected, strict=True) if a != b]


def _describe_mismatches(
    kind: str,
    steps_by_expected_id: Mapping[str, int],
    columns_by_stored_id: Mapping[str, list[str]],
) -> Iterator[_Finding]:
    """Describe the extra, missing and changed rows in the table of calls, reviews or grants."""
    table = f"sayso_{kind}s"
    for row_id in sorted(columns_by_stored_id.keys() - steps_by_expected_id.keys()):
        yield None, f"{kind} {row_id} is in {table}, but not in the event log"
    for row_id, step in steps_by_expected_id.items():
        if row_id not in columns_by_stored_id:
            yield step, f"{kind} {row_id} was removed from {table}"
        elif columns := columns_by_stored_id[row_id]:
            yield step, f"{kind} {row_id} in {table} differs from the log in {', '.join(columns)}"
