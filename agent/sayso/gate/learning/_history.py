"""Reads a store's samples and labels for a learning round."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched

import sayso.guard
from sayso.gate._storage import Connection
from sayso.gate._storage.labels import count_training_labels
from sayso.gate._storage.samples import (
    SampleRow,
    get_last_sample_id,
    list_sample_labels,
    list_sample_rows,
    save_shadow_scores,
)
from sayso.gate.learning._examples import load_cases, load_training_examples
from sayso.gate.learning._judge_probes import read_corrupted_calls
from sayso.gate.learning._judge_runner import JudgeRunner
from sayso.gate.learning.repository import GuardRepository
from sayso.guard._learning.history import Probe, SampledCall, ShadowScore

_BATCH_SIZE = 500
_OTHER_CASE_COUNT = 30


def load_samples(db: Connection, agent: str, after_id: int) -> list[tuple[SampledCall, SampleRow]]:
    """Load the samples after `after_id` with their labels applied, each paired with its row."""
    rows = list_sample_rows(db, agent, after_id)
    allowed_by_call, flagged_after_ids = dict[str, bool](), dict[str, int]()
    for label in list_sample_labels(db, agent, after_id):
        if label.source == "flag":
            earlier_count = bisect_right(rows, label.at, key=lambda row: row.at)
            flagged_after_ids[label.call] = rows[earlier_count - 1].id if earlier_count else 0
        else:
            allowed_by_call[label.call] = label.allowed and allowed_by_call.get(label.call, True)

    def build_sample(row: SampleRow) -> SampledCall:
        return SampledCall(
            *(row.id, row.thread, row.tool, row.model, row.route, row.chance, row.check_rate),
            allowed=allowed_by_call.get(row.call),
            is_flagged=row.call in flagged_after_ids,
            is_pending=row.state == "waiting" and row.call not in allowed_by_call,
            flagged_after_id=flagged_after_ids.get(row.call, 0),
            guard_version=row.guard,
            turn=row.turn,
            judge=row.judge,
            judge_probability=row.judge_probability,
            judge_may_act=bool(row.judge_may_act),
        )

    return [(build_sample(row), row) for row in rows]


class StoredHistory:
    """The `SampleHistory` of one round. It caches samples, so that they do not change mid-round."""

    def __init__(self, repository: GuardRepository, judge: JudgeRunner | None) -> None:
        self._repository, self._store, self._agent = repository, repository.store, repository.agent
        self._judge = judge
        with self._store.read() as db:
            self._last_sample_id = get_last_sample_id(db)
        self._cached_after_id: int | None = None
        self._samples: list[SampledCall] = []
        self._rows: dict[int, SampleRow] = {}
        self._scores: dict[int, ShadowScore] = {}

    def get_last_sample_id(self) -> int:
        return self._last_sample_id

    def list_samples(self, after_id: int) -> Sequence[SampledCall]:
        if self._cached_after_id is None or after_id < self._cached_after_id:
            with self._store.read() as db:
                pairs = load_samples(db, self._agent, after_id)
            get_config = cache(self._store.get_config)
            self._cached_after_id = after_id
            self._samples = [
                replace(sample, tool_digest=get_config(row.setup).get_tool_digest(row.tool) or "")
                for sample, row in pairs
            ]
            self._rows |= {row.id: row for _, row in pairs}
        return self._samples[bisect_right(self._samples, after_id, key=lambda sample: sample.id) :]

    def count_labels(self) -> int:
        with self._store.read() as db:
            return count_training_labels(db, self._agent)

    def fit_guard(self, max_sample_id: int) -> str:
        examples = load_training_examples(self._store, self._agent, max_sample_id)
        return self._repository.save_guard(sayso.guard.Guard(sayso.guard.Scorer.fit(examples)))

    def score_samples(
        self, guard_version: str, samples: Sequence[SampledCall]
    ) -> Sequence[ShadowScore]:
        """Use stored scores where possible. A sample of an erased or damaged thread never acts."""
        unscored_rows = []
        for row in (self._rows[sample.id] for sample in samples):
            if row.read_by is not None:
                self._scores[row.id] = ShadowScore(row.read_p_allow, row.read_may_act)
            elif row.id not in self._scores:
                unscored_rows.append(row)
        for batch in batched(unscored_rows, _BATCH_SIZE, strict=False):
            self._score_and_save(guard_version, batch)
        return [self._scores.get(sample.id, ShadowScore(0.0, False)) for sample in samples]

    def is_guard_outdated(self, guard_version: str) -> bool:
        return self._repository.load_guard(guard_version).scorer.is_outdated

    def get_unchecked_arguments(self, guard_version: str) -> Mapping[str, Sequence[str]]:
        return self._repository.load_guard(guard_version).scorer.unchecked_arguments

    def probe_judge(self, judge: str, samples: Sequence[SampledCall]) -> Sequence[Probe]:
        config = self._repository.get_config()
        if self._judge is None or self._judge.get_version(config.policy) != judge:
            return ()
        cases, other_cases = (
            load_cases(
                self._store, ((self._rows[s.id].thread, self._rows[s.id].step) for s in group)
            )
            for group in (samples, [s for s in self._samples if s.allowed][-_OTHER_CASE_COUNT:])
        )
        return read_corrupted_calls(
            self._judge,
            config,
            [stored.case for stored in cases.values()],
            [stored.case for stored in other_cases.values()],
        )

    def _score_and_save(self, guard_version: str, rows: Sequence[SampleRow]) -> None:
        sample_ids = {(row.thread, row.step): row.id for row in rows}
        cases = load_cases(self._store, sample_ids)
        scorer = self._repository.load_guard(guard_version).scorer
        scores = map(
            ShadowScore.from_score, scorer.scores([stored.case for stored in cases.values()])
        )
        scores_by_id = {sample_ids[key]: score for key, score in zip(cases, scores, strict=True)}
        self._scores |= scores_by_id
        if scores_by_id:
            with self._store.write() as db:
                save_shadow_scores(db, guard_version, scores_by_id)
