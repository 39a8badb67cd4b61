"""Seals: a hash chain over the heads of all threads, so that one digest covers a whole store."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import Field

from sayso.audit._thread_log import ThreadLog
from sayso.gate._serialization import to_json
from sayso.gate._storage import Connection
from sayso.gate._storage.audit_queries import RecordRow
from sayso.gate._storage.seals import SealRow, insert_seal, list_seals, lock_seals_and_get_last
from sayso.gate.records import VerdictRecord
from sayso.guard.base_model import FrozenModel

SEAL_FORMAT = 1

# Body digests, by thread and step.
BodyDigests = dict[str, dict[int, str]]


class SealedHead(NamedTuple):
    """A thread's length and head digest. An erased thread has no `verdict_digest`."""

    length: int
    digest: str
    verdict_digest: str | None


class ErasureMarker(FrozenModel):
    """Who erased a thread, when and why."""

    at: float
    by: str
    reason: str = ""


class SealBody(FrozenModel):
    """The content of a seal. Every change that it lists passes verification.

    Attributes:
        heads: The threads whose heads changed since the previous seal.
        amended: The verdicts from which an erasure removed precedents.
        scrubbed: By guard version, the digests after precedents were removed from the guard.
        masked: The records from which an export removed a secret or a precedent.
        blind: For each exported thread with a masked secret, the steps of verdicts that read it.
    """

    format: int = SEAL_FORMAT
    at: float = Field(default_factory=time.time)
    heads: dict[str, SealedHead] = Field(default_factory=dict)
    erased: dict[str, ErasureMarker] = Field(default_factory=dict)
    amended: BodyDigests = Field(default_factory=dict)
    scrubbed: dict[str, list[str]] = Field(default_factory=dict)
    masked: BodyDigests = Field(default_factory=dict)
    blind: dict[str, list[int]] = Field(default_factory=dict)


def compute_seal_digest(previous_digest: str, body: str) -> str:
    return hashlib.sha256((previous_digest + body).encode()).hexdigest()


def build_next_seal(previous: SealRow | None, body: SealBody) -> SealRow:
    text = body.model_dump_json()
    digest = compute_seal_digest(previous.digest if previous else "", text)
    return SealRow(previous.number + 1 if previous else 1, text, digest)


def append_seal(db: Connection, body: SealBody) -> SealRow:
    """Append a seal in the caller's write transaction."""
    insert_seal(db, row := build_next_seal(lock_seals_and_get_last(db), body))
    return row


def find_erasure_marker(db: Connection, thread: str) -> ErasureMarker | None:
    bodies = (SealBody.model_validate_json(row.body) for row in list_seals(db, to_json(thread)))
    return next((body.erased[thread] for body in bodies if thread in body.erased), None)


def iter_verdict_digests(log: ThreadLog, rows: Sequence[RecordRow]) -> Iterator[str]:
    """Yield, after each step, a digest of the thread's row and its verdicts without precedents.

    An erasure rewrites verdicts of other threads, and this digest proves that only precedents
    changed. It is salted by the first of `rows`, whose salt is deleted if this thread is erased.
    """
    thread, salt = log.thread, rows[0].salt if rows else None
    header = [salt, thread.agent, thread.owner, thread.parent, thread.parent_step, thread.fork]
    hasher = hashlib.sha256(to_json(header).encode())
    for step in log.steps:
        if isinstance(step.record, VerdictRecord):
            fields = step.record.model_dump(exclude_defaults=True)
            evidence = fields["verdict"].pop("evidence", {})
            evidence.pop("precedents", None)
            hasher.update(to_json([fields, evidence]).encode())
        yield hasher.hexdigest()


def compute_sealed_head(log: ThreadLog, rows: Sequence[RecordRow]) -> SealedHead:
    *_, verdict_digest = None, *iter_verdict_digests(log, rows)
    return SealedHead(log.thread.length, log.thread.head, verdict_digest)
