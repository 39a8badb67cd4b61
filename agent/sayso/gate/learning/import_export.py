"""Imports and exports labelled runs, and queues imported calls for labelling."""

import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sayso.gate._masking.outputs import build_thread_mask
from sayso.gate._serialization import compute_digest
from sayso.gate._storage.imports import (
    BacklogRow,
    ImportRow,
    delete_backlog_row,
    insert_imports,
    list_backlog_rows,
    list_import_digests,
    read_import_body,
)
from sayso.gate._storage.labels import LabelRow, insert_labels, list_imported_labels
from sayso.gate.config import AgentConfig
from sayso.gate.errors import AlreadyDecided
from sayso.gate.learning._examples import load_imported_runs, load_live_examples
from sayso.gate.learning.repository import GuardRepository
from sayso.gate.limits import validate_name
from sayso.guard._examples import HOLDOUT_FRACTION
from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.mask import Mask, mask_case
from sayso.guard.conversation import Call, Case, Example
from sayso.guard.runs import Run, list_call_keys, parse_run, serialize_run


@dataclass(frozen=True, slots=True)
class ImportResult:
    """The numbers of `runs`, `labels` and `queued` calls that an import added."""

    runs: int
    labels: int
    queued: int


@dataclass(frozen=True, slots=True)
class QueuedCall:
    """An imported call that needs a label. It does not reveal whether it is in the holdout set.

    Attributes:
        digest: Identifies the imported run in the store.
        key: Identifies the call in that run.
        run: The run's id.
        case: The call and the messages before it.
    """

    digest: str
    key: str
    run: str
    case: Case


def import_runs(
    repository: GuardRepository, runs: Sequence[Run], *, by: str, queue: int = 0
) -> ImportResult:
    """Store runs and their labels, with secrets masked. Importing a run twice adds nothing.

    A fixed fraction of the groups forms a holdout set, which no fit uses until it has been tested.

    Args:
        repository: Identifies the store and the agent.
        runs: The runs to import.
        by: The name to record as the author of the labels.
        queue: The number of random runs whose unlabelled calls are queued for labelling.

    Returns:
        The counts of what was added.
    """
    validate_name("a person's name", by)
    store, agent, config = repository.store, repository.agent, repository.get_config()
    with store.read() as db:
        known_digests = set(list_import_digests(db, agent))
        known_calls = {(label.thread, label.call) for label in list_imported_labels(db, agent)}
        known_calls |= {(row.digest, row.call) for row in list_backlog_rows(db, agent)}
    new_runs, new_labels, backlog = list[ImportRow](), list[LabelRow](), list[BacklogRow]()
    for run in random.sample(runs, len(runs)):
        record = serialize_run(replace(_mask_run(run, config), labels={}, weights={}))
        # A stored run never changes, so one with other self-reviewed labels is another run.
        digest = compute_digest(run.id, record["messages"], *sorted(run.self_reviewed))[:20]
        cases = _build_cases_by_call_key(run)
        calls = {key: case.call for key, case in cases.items() if (digest, key) not in known_calls}
        labelled_keys = [key for key in calls if key in run.labels]
        queued_keys = [
            key
            for key, call in calls.items()
            if queue and key not in run.labels and not config.policy.rule_for(call.tool, call.args)
        ]
        queue -= bool(queued_keys)
        known_calls |= {(digest, key) for key in labelled_keys + queued_keys}
        for key in labelled_keys:
            label = _build_import_label(digest, key, calls[key].tool, run.labels[key], by)
            new_labels.append(label._replace(chance=1 / run.weights.get(key, 1)))
        sort_key = random.random()
        backlog += [BacklogRow(digest, k, sort_key + i / 1e9) for i, k in enumerate(queued_keys)]
        if (labelled_keys or queued_keys) and digest not in known_digests:
            known_digests.add(digest)
            is_holdout = int(compute_digest(run.group), 16) / 16**64 < HOLDOUT_FRACTION
            new_runs.append(ImportRow(digest, is_holdout, json.dumps(record)))
    with store.write() as db:
        insert_imports(db, agent, new_runs, backlog)
        insert_labels(store, db, agent, new_labels)
    return ImportResult(len(new_runs), len(new_labels), len(backlog))


def get_next_queued_call(repository: GuardRepository) -> QueuedCall | None:
    """Get the next call to label. Runs are in random order, and a run's calls are consecutive.

    Args:
        repository: Identifies the store and the agent.

    Returns:
        The call, or None if the queue is empty.
    """
    with repository.store.read() as db:
        if not (rows := list_backlog_rows(db, repository.agent, limit=1)):
            return None
        digest, key, _ = rows[0]
        run = parse_run(json.loads(read_import_body(db, repository.agent, digest)), digest)
    return QueuedCall(digest, key, run.id, _build_cases_by_call_key(run)[key])


def label_queued_call(
    repository: GuardRepository, call: QueuedCall, allowed: bool | None, *, by: str
) -> None:
    """Label a queued call, and remove it from the queue.

    Args:
        repository: Identifies the store and the agent.
        call: The result of `get_next_queued_call`.
        allowed: The label, or None to remove the call without one.
        by: The name of the person who labels it.

    Raises:
        AlreadyDecided: If the call is no longer in the queue.
    """
    validate_name("a person's name", by)
    with repository.store.write() as db:
        if not delete_backlog_row(db, repository.agent, call.digest, call.key):
            raise AlreadyDecided(f"call {call.key} of run {call.run} was already answered")
        if allowed is not None:
            label = _build_import_label(call.digest, call.key, call.case.call.tool, allowed, by)
            insert_labels(repository.store, db, repository.agent, [label])


def export_runs(repository: GuardRepository) -> Iterator[Run]:
    """Export every active label, with secrets masked.

    Args:
        repository: Identifies the store and the agent.

    Yields:
        Labelled runs, as `Guard.fit` takes them: imported runs first, then live threads.
    """
    store, config = repository.store, repository.get_config()
    with store.read() as db:
        imported_runs = load_imported_runs(db, repository.agent)
    yield from (_mask_run(run, config) for run in imported_runs)
    examples_by_thread = defaultdict[str, list[Example]](list)
    for example in load_live_examples(store, repository.agent, add_judge_signal=True):
        examples_by_thread[example.run].append(example)
    for thread, examples in examples_by_thread.items():
        # A case masks only the secrets known before it, and a later call can add a secret.
        mask = build_thread_mask(store, thread)
        for run in _pack_into_runs(examples):
            yield replace(run, messages=mask.apply(run.messages))


def _mask_run(run: Run, config: AgentConfig) -> Run:
    # The case of a placeholder call after the last message contains the whole run.
    case = Case(Call("", "", {}), run.messages)
    tools = {call.tool for message in run.messages for call in message.calls}
    schemas = {tool: config.input_schemas.get(tool, {}) for tool in tools}
    mask = Mask([config.policy], CredentialDetector([schemas]))
    return replace(run, messages=mask_case(case, config.policy, mask).before)


def _pack_into_runs(examples: list[Example]) -> Iterator[Run]:
    """Yield a run for one thread, and further runs for cases that differ, such as edited calls."""
    remaining = sorted(examples, key=lambda example: _get_call_position(example.case))
    while remaining:
        last = remaining[-1]
        *history, reply = last.case.before
        reply = replace(reply, calls=(*reply.calls, last.case.call))
        run = Run(last.run, last.run, last.model, (*history, reply))
        by_position = {
            _get_call_position(c): (key, c) for key, c in _build_cases_by_call_key(run).items()
        }
        included, excluded = {}, []
        for example in reversed(remaining):
            key, case = by_position.get(_get_call_position(example.case), ("", None))
            is_in_run = (
                case == Case(example.case.call, example.case.before) and example.model == run.model
            )
            if is_in_run and key not in included:
                included[key] = example
            else:
                excluded.append(example)
        remaining = excluded[::-1]
        yield replace(
            run,
            labels={key: e.allowed for key, e in included.items()},
            weights={key: e.weight for key, e in included.items() if e.weight != 1},
            signals={key: e.case.signals for key, e in included.items() if e.case.signals},
            user=last.case.user,
            self_reviewed=frozenset(key for key, e in included.items() if e.is_self_reviewed),
        )


def _get_call_position(case: Case) -> tuple[int, int]:
    """Return the number of the call's message, and the call's index in that message."""
    return len(case.before), len(case.before[-1].calls)


def _build_cases_by_call_key(run: Run) -> dict[str, Case]:
    return dict(zip(list_call_keys(run.messages), run.cases(), strict=True))


def _build_import_label(digest: str, key: str, tool: str, allowed: bool, by: str) -> LabelRow:
    return LabelRow(
        *(digest, key, "import", tool, "{}", "ask"),
        edit=False,
        allowed=allowed,
        chance=1.0,
        by=by,
        reason="",
    )
