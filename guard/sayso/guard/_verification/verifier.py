"""The fitted verifier, with its cross-validated record for each argument."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sayso.guard._features.call_context import CallContext
from sayso.guard._verification.checks import Check, encode_checks, list_checks
from sayso.guard._verification.counts import (
    MIN_RELIABILITY,
    DerivationCounts,
    DerivationRows,
    compute_digests,
)
from sayso.guard._verification.explanations import describe_failure, select_main_failures
from sayso.guard._verification.parsed_call import ParsedCall, infer_formats
from sayso.guard._verification.training import (
    Batch,
    compute_request_dampings,
    get_category,
    iter_batches,
)
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Case, Example, ValueFormat

_MAX_EXAMPLE_COUNT = 10_000
_MAX_MISS_RATE = 0.2
_MIN_MISS_WEIGHT = 3
_MAX_FAILURE_RATE = 0.9
_MIN_CALL_COUNT = 10
_REQUEST_NAME = "the request"
_MIN_NEW_DOMAIN_RATE = 0.2
_RARE_FAILURE_RATE = 0.01
"""If approved calls fail a check this rarely, a call that fails it is unfamiliar."""


class ArgumentRecord(FrozenModel):
    """The results for one argument on held-out approved calls and their corrupted copies.

    Attributes:
        calls: The approved calls that had the argument. All runs with one request count as one.
        failures: The number of those in which it was not verified.
        new_domains: The number of those in which it had an address with an unfamiliar domain.
        corruptions: The weight of its corrupted copies. Free text is not counted.
        misses: The weight of those that were verified.
    """

    calls: float = 0
    failures: float = 0
    new_domains: float = 0
    corruptions: float = 0
    misses: float = 0

    @property
    def failure_rate(self) -> float:
        """The posterior mean under Jeffreys' prior."""
        return (self.failures + 0.5) / (self.calls + 1)

    @property
    def accepts_corruptions(self) -> bool:
        return self.misses >= _MIN_MISS_WEIGHT and self.misses > _MAX_MISS_RATE * self.corruptions

    @property
    def always_fails(self) -> bool:
        return self.calls >= _MIN_CALL_COUNT and self.failure_rate > _MAX_FAILURE_RATE

    @property
    def has_open_domains(self) -> bool:
        """Whether new domains are ordinary, as for customers' addresses."""
        return (
            self.calls >= _MIN_CALL_COUNT and self.new_domains >= _MIN_NEW_DOMAIN_RATE * self.calls
        )


class ToolProfile(FrozenModel):
    """The inferred formats of a tool, and its records by argument. "" stands for the whole call."""

    formats: dict[str, ValueFormat] = Field(default_factory=dict)
    records: dict[str, ArgumentRecord] = Field(default_factory=dict)

    @property
    def unchecked_arguments(self) -> tuple[str, ...]:
        """The arguments in which corruptions pass, or approved values hardly ever do."""
        return self._list_names(lambda record: record.accepts_corruptions or record.always_fails)

    @property
    def unsafe_arguments(self) -> tuple[str, ...]:
        """The arguments in which corruptions pass. If there is one, no call is verified."""
        return self._list_names(lambda record: record.accepts_corruptions)

    def _list_names(self, predicate: Callable[[ArgumentRecord], bool]) -> tuple[str, ...]:
        names = [name for name, record in self.records.items() if predicate(record)]
        return tuple(filter(None, names)) or (_REQUEST_NAME,) * len(names)


@dataclass(frozen=True, slots=True)
class Verification:
    """The result for one call.

    Attributes:
        unfamiliar: A sentence for each property that approved calls do not have.
        unverified: A sentence for each value that the verifier could not derive.
        failure_rate: The lowest rate at which approved calls fail a check that this call failed.
        parsed_arguments: The arguments that were read as commands, queries, paths or file edits.
        file_arguments: Those of them that are file edits.
    """

    unfamiliar: tuple[str, ...]
    unverified: tuple[str, ...]
    failure_rate: float | None
    parsed_arguments: frozenset[str]
    file_arguments: frozenset[str]


NO_VERIFICATION = Verification((), (), None, frozenset(), frozenset())


@dataclass(frozen=True, slots=True)
class Verifier:
    profiles: Mapping[str, ToolProfile]
    counts: DerivationCounts

    @classmethod
    def fit(
        cls, examples: Sequence[Example], folds: NDArray[np.intp], seed: int
    ) -> tuple[Self, NDArray[np.bool_]]:
        """Return the verifier, and whether each example passes when it is held out.

        Only the last `_MAX_EXAMPLE_COUNT` examples are counted, which bounds the memory.
        """
        if (start := len(examples) - _MAX_EXAMPLE_COUNT) > 0:
            verifier, later = cls.fit(examples[start:], folds[start:], seed)
            earlier = [verifier.verify_case(e.case).failure_rate is None for e in examples[:start]]
            return verifier, np.concatenate([earlier, later])
        formats = infer_formats([example.case for example in examples])
        dampings = compute_request_dampings(examples)
        batches = list(iter_batches(examples, dampings, formats, seed))
        sizes = [len(batch.checks) for batch in batches]
        example_indices = np.repeat([batch.example_index for batch in batches], sizes)
        is_corrupted = np.repeat([batch.is_corrupted for batch in batches], sizes)
        weights = np.array([check.weight for batch in batches for check in batch.checks])
        users = compute_digests(e.case.user for e in examples) * np.array(
            [e.is_self_reviewed for e in examples]
        )
        counts, reliabilities = DerivationCounts.fit(
            DerivationRows.concatenate([batch.rows for batch in batches], sizes),
            np.column_stack([weights * ~is_corrupted, weights * is_corrupted]),
            np.array(dampings)[example_indices],
            folds[example_indices],
            users[example_indices],
        )
        passes = np.split(reliabilities >= MIN_RELIABILITY, np.cumsum(sizes)[:-1])
        records = _count_results(examples, dampings, batches, passes)
        profiles = {
            tool: ToolProfile(formats=formats.get(tool, {}), records=records.get(tool, {}))
            for tool in sorted({*formats, *records})
        }
        is_verified = [
            all(
                ok or check.category == "domain"
                for check, ok in zip(batch.checks, results, strict=True)
            )
            for batch, results in zip(batches, passes, strict=True)
            if not batch.is_corrupted
        ]
        return cls(profiles, counts), np.array(is_verified)

    def verify_case(self, case: Case, context: CallContext | None = None) -> Verification:
        profile = self.profiles.get(case.call.tool, _EMPTY_PROFILE)
        call = ParsedCall.from_case(case, profile.formats, context)
        unfamiliar, unverified, rates = list[str](), list[str](), list[float]()
        for check in select_main_failures(self.list_failures(call)):
            rate = profile.records.get(check.argument, _EMPTY_RECORD).failure_rate
            is_unfamiliar = check.is_structural or (
                check.argument and get_category(check) == "value" and rate < _RARE_FAILURE_RATE
            )
            (unfamiliar if is_unfamiliar else unverified).append(describe_failure(check, call))
            rates.append(rate)
        if names := profile.unsafe_arguments:
            unverified.append(f"The guard cannot yet check {', '.join(names)} of this tool.")
        return Verification(
            tuple(unfamiliar),
            tuple(unverified),
            min(rates, default=None),
            call.parsed_arguments,
            call.file_arguments,
        )

    def list_failures(self, call: ParsedCall) -> list[Check]:
        checks, records = (
            list_checks(call),
            self.profiles.get(call.facts.tool, _EMPTY_PROFILE).records,
        )
        rows = encode_checks(checks, call.facts)
        reliabilities = self.counts.compute_reliabilities(rows, len(checks), call.case.user)
        return [
            check
            for check, reliability in zip(checks, reliabilities.tolist(), strict=True)
            if reliability < MIN_RELIABILITY
            and not (
                get_category(check) == "domain"
                and records.get(check.argument, _EMPTY_RECORD).has_open_domains
            )
        ]


_EMPTY_PROFILE, _EMPTY_RECORD = ToolProfile(), ArgumentRecord()


def _count_results(
    examples: Sequence[Example],
    dampings: Sequence[float],
    batches: Sequence[Batch],
    passes: Sequence[NDArray[np.bool_]],
) -> dict[str, dict[str, ArgumentRecord]]:
    counters = defaultdict[tuple[str, str], dict[str, float]](lambda: defaultdict(float))
    categories = Counter(
        (examples[batch.example_index].case.call.tool, check.argument, check.category)
        for batch in batches
        for check in batch.checks
        if not batch.is_corrupted
    )
    # A one-word title is free text too.
    prose_arguments = {
        (tool, argument)
        for (tool, argument, category), count in categories.items()
        if category == "prose" and count > categories[tool, argument, "value"]
    }
    for batch, results in zip(batches, passes, strict=True):
        if not (example := examples[batch.example_index]).allowed:
            continue
        tool, fields = example.case.call.tool, set[tuple[str, str]]()
        for (argument, category, weight), has_passed in zip(
            batch.checks, results.tolist(), strict=True
        ):
            if not batch.is_corrupted:
                fields.add((argument, "calls"))
                if not has_passed:
                    fields.add((argument, "new_domains" if category == "domain" else "failures"))
            elif category == "value" and (tool, argument) not in prose_arguments:
                # The record of the whole call covers all corruptions.
                for name in {argument, ""}:
                    counters[tool, name]["corruptions"] += weight
                    counters[tool, name]["misses"] += weight * has_passed
        for argument, name in fields:
            counters[tool, argument][name] += dampings[batch.example_index] ** 2
    records = defaultdict[str, dict[str, ArgumentRecord]](dict)
    for (tool, argument), counter in sorted(counters.items()):
        records[tool][argument] = ArgumentRecord.model_validate(counter)
    return dict(records)
