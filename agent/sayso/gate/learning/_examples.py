"""Loads training examples from stored calls, imported runs and their labels."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from sayso.gate._evaluation import rebuild_case
from sayso.gate._storage import Connection
from sayso.gate._storage.event_log import read_steps
from sayso.gate._storage.imports import list_import_rows
from sayso.gate._storage.labels import (
    LabelRow,
    TrainingLabel,
    list_imported_labels,
    list_training_labels,
)
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread_user
from sayso.gate._usernames import get_self_reviewer
from sayso.gate.config import AgentConfig
from sayso.gate.errors import ThreadDamaged
from sayso.gate.records import MessageRecord, VerdictRecord
from sayso.guard._certification.units import regroup_examples
from sayso.guard._examples import JUDGE_SIGNAL, drop_judge_signal
from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.mask import Mask
from sayso.guard.conversation import Case, Example
from sayso.guard.runs import Run, parse_run
from sayso.guard.verdict import JudgeReading

type ThreadStep = tuple[str, int]


class StoredCase(NamedTuple):
    """The case of a stored call, the configuration of its verdict, and its reading."""

    case: Case
    config: AgentConfig
    reading: JudgeReading | None


def load_cases(store: Store, verdict_steps: Iterable[ThreadStep]) -> dict[ThreadStep, StoredCase]:
    """Rebuild the case of each verdict, except in erased or damaged threads."""
    step_ids_by_thread, cases = defaultdict[str, set[int]](set), {}
    for thread, step_id in verdict_steps:
        step_ids_by_thread[thread].add(step_id)
    for thread, step_ids in step_ids_by_thread.items():
        try:
            with store.read() as db:
                message_steps = read_steps(db, thread, 1, max(step_ids), "message")
                steps = read_steps(db, thread, min(step_ids), max(step_ids), "verdict")
                user = get_thread_user(db, thread)
        except ThreadDamaged:
            continue
        messages = {
            step.id: step.record.to_guard_message()
            for step in message_steps
            if isinstance(step.record, MessageRecord)
        }
        for step in steps:
            if step.id in step_ids and isinstance(step.record, VerdictRecord):
                config = store.get_config(step.record.setup)
                mask = _create_training_mask(config)
                case = rebuild_case(step.record, messages, config, mask, user)
                cases[thread, step.id] = StoredCase(
                    case, config, step.record.verdict.evidence.judge
                )
    return cases


def load_live_examples(
    store: Store, agent: str, max_sample_id: int | None = None, *, add_judge_signal: bool = False
) -> list[Example]:
    """Load the labelled live calls up to `max_sample_id`. A rejection overrides any approval."""
    with store.read() as db:
        rows = list_training_labels(db, agent, max_sample_id)
    final_labels: dict[tuple[str, str], TrainingLabel] = {}
    authors = defaultdict[tuple[tuple[str, str], bool], list[str]](list)
    for row in rows:
        key = row.label.call, row.label.args if row.label.edit else ""
        authors[key, row.label.allowed].append(row.label.by)
        if key not in final_labels or (final_labels[key].label.allowed and not row.label.allowed):
            final_labels[key] = row
    cases = load_cases(store, ((label.thread, step) for label, step, _ in final_labels.values()))
    examples, turns = [], []
    for key, (label, step, turn) in final_labels.items():
        if (thread := label.thread, step) not in cases:
            continue
        case, config, reading = cases[thread, step]
        if label.edit:
            args = _create_training_mask(config).mask_arguments(label.tool, json.loads(label.args))
            case = replace(case, call=replace(case.call, args=args))
        elif add_judge_signal and reading is not None:
            case = replace(case, signals={**case.signals, JUDGE_SIGNAL: reading.probability})
        is_self_reviewed = all(
            get_self_reviewer(by, case.user, config.policy.reviewers)
            for by in authors[key, label.allowed]
        )
        weight = 1 / label.chance
        examples.append(
            Example(case, label.allowed, thread, thread, config.model, weight, is_self_reviewed)
        )
        turns.append(turn)
    return regroup_examples(examples, turns)


def load_imported_runs(db: Connection, agent: str, *, is_holdout: bool | None = None) -> list[Run]:
    """Load the imported runs that have active labels. `is_holdout` filters them if it is set."""
    labels_by_digest = defaultdict[str, list[LabelRow]](list)
    for label in list_imported_labels(db, agent):
        labels_by_digest[label.thread].append(label)
    return [
        replace(
            parse_run(json.loads(row.body), row.digest),
            labels={label.call: label.allowed for label in labels},
            weights={label.call: 1 / label.chance for label in labels if label.chance != 1},
        )
        for row in list_import_rows(db, agent, is_holdout)
        if (labels := labels_by_digest.get(row.digest))
    ]


def list_imported_examples(store: Store, agent: str, runs: Iterable[Run]) -> list[Example]:
    """Return the examples of `runs`, with the traits of the agent's latest configuration."""
    config = store.get_latest_config(agent)
    return [replace(e, case=config.add_traits(e.case)) for run in runs for e in run.examples()]


def load_training_examples(
    store: Store, agent: str, max_sample_id: int | None = None
) -> list[Example]:
    """Load the imported examples outside the holdout set, followed by the live examples."""
    with store.read() as db:
        runs = load_imported_runs(db, agent, is_holdout=False)
    imported_examples = list_imported_examples(store, agent, list(map(drop_judge_signal, runs)))
    return imported_examples + load_live_examples(store, agent, max_sample_id)


def _create_training_mask(config: AgentConfig) -> Mask:
    """Detect credentials under any rule version, so that no new guard stores one."""
    return Mask([config.policy], CredentialDetector([config.input_schemas]))
