"""Writes threads to a bundle, with their secrets masked and with a seal of its own."""

import json
import shutil
import tempfile
import time
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import sayso.guard
from sayso.audit._bundle_format import (
    BUNDLE_FORMAT,
    MANIFEST_FILE,
    TABLE_FILES,
    get_scorer_filename,
)
from sayso.audit._fork_settings import parse_fork_settings
from sayso.audit._options import ProgressCallback
from sayso.audit._projection import project_rows
from sayso.audit._seals import SealBody, SealedHead, build_next_seal, compute_sealed_head
from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.audit.bundle import Bundle
from sayso.audit.integrity._checks import IntegrityChecker
from sayso.gate._evaluation import rebuild_case
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._serialization import to_json
from sayso.gate._storage import audit_queries
from sayso.gate._storage.audit_queries import RecordRow, StoredGuard
from sayso.gate._storage.bundle_rows import BundleRow, BundleTable, serialize_row
from sayso.gate._storage.engines import create_private_file
from sayso.gate._storage.event_log import compute_body_digest
from sayso.gate._storage.reviews import list_thread_reviews
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow
from sayso.gate.errors import StoreDamaged
from sayso.guard._guard_version import compute_guard_version
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Case
from sayso.guard.errors import InputError
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import Rule


class BundleSummary(FrozenModel):
    """The result of `export_bundle`.

    Attributes:
        masked: The number of records from which a secret or a precedent was removed.
        head: The digest of the bundle's seal. Send it separately, for the recipient's `verify`.
    """

    threads: int
    records: int
    masked: int
    head: str


def export_bundle(
    store: Store,
    path: str | Path,
    threads: Collection[str] | None = None,
    progress: ProgressCallback = lambda done, total: None,
) -> BundleSummary:
    """Write threads, their policies and their guards to a zip file, atomically.

    Guards are written without their precedents.

    Args:
        store: The source store.
        path: The output file.
        threads: The threads to export, whose verdicts then lose their precedents from any other
            thread. The default is all threads.
        progress: Receives the number of exported threads, and the total.

    Returns:
        Counts of what was written, and the digest of the bundle's seal.

    Raises:
        InputError: `store` is already a bundle, or the directory of `path` is not writable.
        StoreDamaged: A thread or a guard fails verification.
    """
    path = Path(path)
    if isinstance(store, Bundle):
        raise InputError(f"{store.name} is already a bundle; copy the file")
    try:
        temporary_directory = tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with temporary_directory as directory, ExitStack() as stack:
        files = {t: stack.enter_context(tempfile.TemporaryFile(dir=directory)) for t in TABLE_FILES}
        create_private_file(partial_path := Path(directory, "bundle.zip"))
        with (
            audit_queries.begin_snapshot_read(store) as db,
            zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            rows = audit_queries.list_threads(db, threads)
            selected_ids = None if threads is None else {row.id for row in rows}
            writer = _BundleWriter(store, IntegrityChecker(store, db), files, selected_ids)
            for done, row in enumerate(rows, 1):
                writer.verify_and_write_masked_thread(row)
                progress(done, len(rows))
            summary = writer.seal_and_write_archive(archive)
        partial_path.replace(path)
    return summary


class _BundleWriter:
    """Buffers each table's rows in `files`. `selected_threads` is None for a full export."""

    def __init__(
        self,
        store: Store,
        checker: IntegrityChecker,
        files: Mapping[BundleTable, IO[bytes]],
        selected_threads: Collection[str] | None,
    ) -> None:
        self._store, self._checker, self._db = store, checker, checker.db
        self._files, self._selected_threads = files, selected_threads
        self._seal = SealBody(scrubbed=checker.scrubbed)

    def verify_and_write_masked_thread(self, thread: ThreadRow) -> None:
        checker, seal = self._checker, self._seal
        rows, log = checker.read_thread_and_collect_problems(thread)
        if checker.problems:
            raise StoreDamaged(f"not exported: {checker.problems[0]}; run `sayso audit verify`")
        if thread.id in checker.amended:
            seal.amended[thread.id] = checker.amended[thread.id]
        if log is None:
            seal.erased[thread.id] = checker.erased[thread.id]
            seal.heads[thread.id] = SealedHead(thread.length, thread.head, None)
            self._write_rows("threads", [thread])
            self._write_rows("records", rows)
            return
        seal.heads[thread.id] = compute_sealed_head(log, rows)
        mask = build_thread_mask(
            self._store, thread.id, log.steps, quotable_threads=self._selected_threads
        )
        masked_log = ThreadLog(thread, [mask.apply(step) for step in log.steps])
        masked_thread = (
            self._register_and_mask_fork_settings(thread, mask) if thread.fork else thread
        )
        self._write_rows("threads", [masked_thread])
        if digests := self._write_masked_records(rows, log, masked_log):
            seal.masked[thread.id] = digests
        if masked_thread != thread or not _differs_only_in_precedents(log, masked_log, digests):
            seal.blind[thread.id] = [
                call.step
                for call_id, call in log.calls.items()
                if self._get_verdict_inputs(log, call)
                != self._get_verdict_inputs(masked_log, masked_log.calls[call_id])
            ]
        self._write_derived_rows(masked_log, mask)

    def seal_and_write_archive(self, archive: zipfile.ZipFile) -> BundleSummary:
        """Add the configurations, guards and seals, and copy every table into `archive`."""
        db, checker, seal = self._db, self._checker, self._seal
        self._write_rows("setups", audit_queries.list_config_rows(db, checker.config_versions))
        for agent, version in sorted(checker.guard_keys):
            if guard := audit_queries.find_stored_guard(db, agent, version):
                self._write_guard_without_precedents(archive, guard)
        # The store's seals name every thread, so only a full export includes them.
        store_seals = checker.seals if self._selected_threads is None else []
        bundle_seal = build_next_seal(store_seals[-1] if store_seals else None, seal)
        self._write_rows("seals", [*store_seals, bundle_seal])
        manifest = {"format": BUNDLE_FORMAT, "exported_at": time.time()}
        archive.writestr(MANIFEST_FILE, to_json(manifest))
        for table, file in self._files.items():
            file.seek(0)
            with archive.open(TABLE_FILES[table], "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)
        return BundleSummary(
            threads=len(seal.heads),
            records=sum(head.length for head in seal.heads.values()),
            masked=sum(map(len, seal.masked.values())),
            head=bundle_seal.digest,
        )

    def _register_and_mask_fork_settings(self, fork: ThreadRow, mask: OutputMask) -> ThreadRow:
        """Return `fork` with its results masked, and include its configuration and guard."""
        settings = parse_fork_settings(fork)
        self._checker.config_versions.add(settings.setup)
        if settings.guard:
            self._checker.guard_keys.add((fork.agent, settings.guard))
        results = {call_id: mask.mask_text(text) for call_id, text in settings.results.items()}
        if results == settings.results:
            return fork
        return fork._replace(
            fork=settings.model_copy(update={"results": results}).model_dump_json()
        )

    def _write_masked_records(
        self, rows: Sequence[RecordRow], log: ThreadLog, masked_log: ThreadLog
    ) -> dict[int, str]:
        """Write `rows` with the bodies of `masked_log`, and return the changed digests by step."""
        digests = {}
        for row, original, masked in zip(rows, log.steps, masked_log.steps, strict=True):
            if masked.record is None or masked.record == original.record:
                self._write_rows("records", [row])
                continue
            body = to_json({"kind": row.kind, **masked.record.model_dump(exclude_defaults=True)})
            digests[row.step] = compute_body_digest("", body)
            # With the salt, the original digest would confirm a guessed secret.
            self._write_rows("records", [row._replace(body=body, salt=None)])
        return digests

    def _write_derived_rows(self, masked_log: ThreadLog, mask: OutputMask) -> None:
        """Write the thread's calls, reviews and labels."""
        db, thread, projection = self._db, masked_log.thread.id, project_rows(masked_log)
        for call in audit_queries.list_thread_calls(db, thread):
            masked_call = projection.calls[call.id].apply_to(call)
            self._write_rows("calls", [masked_call._replace(given=None, lease=None)])
        reviews = list_thread_reviews(db, thread)
        self._write_rows("reviews", (projection.reviews[r.id].apply_to(r) for r in reviews))
        for label in audit_queries.list_thread_labels(db, thread):
            args = to_json(mask.mask_arguments(label.tool, json.loads(label.args)))
            reason = mask.mask_text(label.reason)
            self._write_rows("labels", [label._replace(args=args, reason=reason)])

    def _write_guard_without_precedents(self, archive: zipfile.ZipFile, guard: StoredGuard) -> None:
        """Write `guard` without its precedents, which does not change its scores."""
        if not self._checker.is_guard_intact(guard):
            raise StoreDamaged(
                f"not exported: guard {guard.version} was changed; run `sayso audit verify`"
            )
        scorer = sayso.guard.Scorer.from_bytes(guard.scorer)
        runs = {s.run for index in scorer.model.precedent_indexes for s in index.summaries if s}
        content = scorer.without_runs(runs).to_bytes()
        digest = compute_guard_version(content)
        scrubbed = self._seal.scrubbed
        scrubbed[guard.version] = [*scrubbed.get(guard.version, ()), digest]
        if (filename := get_scorer_filename(digest)) not in archive.NameToInfo:
            archive.writestr(filename, content)
        self._write_rows("guards", [guard._replace(digest=digest)])

    def _get_verdict_inputs(
        self, log: ThreadLog, call: CallHistory
    ) -> tuple[Case, list[Rule | None]]:
        """Return the case that was scored, and the rules that `call` and its edits matched."""
        record, config = call.record, self._store.get_config(call.record.setup)
        steps = log.list_context_steps(record.context)
        messages = {step: log.messages[step].to_guard_message() for step in steps}
        versions = [record.args | record.defaults, *(d.args or {} for d in call.decisions)]
        facts = record.grounds.get("facts", {}) | {
            k: v for d in call.decisions for k, v in d.facts.items()
        }
        context = RuleContext.from_record(log.thread.user, config.get_formats(record.tool), facts)
        rules = [config.policy.rule_for(record.tool, args, context) for args in versions]
        return rebuild_case(record, messages, config), rules

    def _write_rows(self, table: BundleTable, rows: Iterable[BundleRow]) -> None:
        self._files[table].writelines(f"{serialize_row(row)}\n".encode() for row in rows)


def _differs_only_in_precedents(
    log: ThreadLog, masked_log: ThreadLog, changed_steps: Collection[int]
) -> bool:
    if any(log.steps[step - 1].kind != "verdict" for step in changed_steps):
        return False
    return not changed_steps or compute_sealed_head(log, ()) == compute_sealed_head(masked_log, ())
