"""A fitted scorer with its certificate, and the directory format that stores both."""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from sayso.guard._certification.sample import Observation
from sayso.guard._examples import (
    HOLDOUT_FRACTION,
    NO_LABELS_MESSAGE,
    compute_sample_size_ratio,
    deduplicate_runs,
    list_masked_examples,
    prepare_case,
    split_training_and_holdout,
)
from sayso.guard._guard_version import compute_guard_version
from sayso.guard._learning.state import OUTDATED_REASON
from sayso.guard._permission import Permission, get_permission
from sayso.guard._route_selection import build_verdict, find_evidence_denial
from sayso.guard.base_model import FrozenModel
from sayso.guard.certificate import Certificate
from sayso.guard.conversation import Case, Example
from sayso.guard.errors import InputError, format_validation_error
from sayso.guard.policy import Policy
from sayso.guard.runs import Run
from sayso.guard.scorer import Scorer
from sayso.guard.verdict import Score, Verdict

_FORMAT_VERSION = 1
_MANIFEST_NAME = "guard.json"
_REFIT_HINT = "create one with `sayso guard fit` or `Guard.save`"


class _Manifest(FrozenModel):
    format: int = _FORMAT_VERSION
    version: str = Field(pattern="^[0-9a-f]{12}$")
    certificate: Certificate | None = None


@dataclass(frozen=True)
class Guard:
    """A fitted scorer and its certificate.

    Attributes:
        scorer: Computes `p_allow`.
        certificate: If None, calls are scored, asked and escalated, but none acts on its score.
        version: Identifies the guard. The default is the digest of `scorer`.
    """

    scorer: Scorer
    certificate: Certificate | None = None
    version: str = ""

    def __post_init__(self) -> None:
        if not self.version:
            object.__setattr__(self, "version", compute_guard_version(self.scorer.to_bytes()))

    @classmethod
    def fit(cls, runs: Sequence[Run], policy: Policy | None = None, *, seed: int = 0) -> Self:
        """Fit a scorer on some groups of `runs`, and certify it on the other groups.

        Args:
            runs: Recorded runs with labels.
            policy: The policy that the agent will use. The default is `Policy()`.
            seed: Seeds the split, the fit and the test.

        Returns:
            A certified guard or, if the test fails, an uncertified guard fitted on all runs.

        Raises:
            InputError: If no call has a label.
        """
        policy = policy or Policy()
        examples = [e for run in deduplicate_runs(runs) for e in list_masked_examples(run, policy)]
        if not examples:
            raise InputError(NO_LABELS_MESSAGE)
        is_large = compute_sample_size_ratio(examples, policy) * HOLDOUT_FRACTION >= 1.5
        training, holdout = split_training_and_holdout(
            examples, HOLDOUT_FRACTION if is_large else 0.5, seed
        )
        if training and compute_sample_size_ratio(holdout, policy) >= 1:
            guard = cls(Scorer.fit(training, seed=seed)).certify(holdout, policy, seed=seed)
            if guard.certificate:
                return guard
        return cls(Scorer.fit(examples, seed=seed))

    def certify(
        self, holdout: Sequence[Example], policy: Policy, *, stake: float = 1, seed: int = 0
    ) -> Self:
        """Test the wrong-act rate of this guard on held-out examples.

        Args:
            holdout: Examples that the scorer was not fitted on.
            policy: Supplies the rules, thresholds and limits.
            stake: The fraction of the 5% risk of a false certificate that this test may use.
            seed: Seeds the choice of one call from each thread.

        Returns:
            A copy of this guard whose `certificate` is the result, or None if the test failed.
        """
        # Imports SciPy, which is slow.
        from sayso.guard._certification.holdout import certify_holdout

        observations = _score_examples_that_may_act(self.scorer, holdout, policy)
        certificate = certify_holdout(observations, policy, stake=stake, seed=seed)
        return replace(self, certificate=certificate)

    def evaluate_case(self, case: Case, model: str, policy: Policy) -> Verdict:
        """Score and route one call.

        Args:
            case: The call and the messages before it.
            model: The name of the agent model that proposed the call.
            policy: Supplies the rules and costs.

        Returns:
            The verdict, with all evidence.
        """
        score = self.scorer.score(prepare_case(case, policy))
        return self._build_verdict(case, score, model, policy)

    def evaluate_cases(self, cases: Sequence[Case], model: str, policy: Policy) -> list[Verdict]:
        """Score and route many calls in one batch.

        Args:
            cases: The calls, each with the messages before it.
            model: The name of the agent model that proposed the calls.
            policy: Supplies the rules and costs.

        Returns:
            The verdicts of `evaluate_case`, without the evidence that only reviewers use.
        """
        scores = self.scorer.scores([prepare_case(case, policy) for case in cases])
        return [
            self._build_verdict(case, score, model, policy)
            for case, score in zip(cases, scores, strict=True)
        ]

    def save(self, directory: str | Path) -> None:
        """Write the guard to a directory, atomically replacing any guard that is there.

        Args:
            directory: The destination. It is created if necessary.

        Raises:
            InputError: If `directory` cannot be written.
        """
        directory = Path(directory)
        content = self.scorer.to_bytes()
        manifest = _Manifest(version=compute_guard_version(content), certificate=self.certificate)
        scorer_path = directory / _format_scorer_filename(manifest.version)
        try:
            directory.mkdir(parents=True, exist_ok=True)
            _write_atomically(scorer_path, content)
            _write_atomically(
                directory / _MANIFEST_NAME, manifest.model_dump_json(indent=2).encode()
            )
            for path in set(directory.glob(_format_scorer_filename("[0-9a-f]" * 12))) - {
                scorer_path
            }:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{directory}: cannot save the guard: {error.strerror}") from None

    @classmethod
    def open(cls, directory: str | Path) -> Self:
        """Load a guard that `save` wrote.

        Args:
            directory: The guard's directory.

        Returns:
            The guard, with its certificate.

        Raises:
            InputError: If the guard is missing or damaged, or has a newer format.
        """
        directory = Path(directory)
        manifest_path = directory / _MANIFEST_NAME
        try:
            manifest = _read_manifest(manifest_path)
            name = manifest and _format_scorer_filename(manifest.version)
            content = (directory / name).read_bytes() if name else b""
        except OSError as error:
            message = f"{directory}: no saved guard found ({error.strerror}); {_REFIT_HINT}"
            raise InputError(message) from None
        except ValueError as error:
            cause = (
                format_validation_error(error)
                if isinstance(error, ValidationError)
                else "not valid JSON"
            )
            raise InputError(f"{manifest_path}: {cause}; {_REFIT_HINT}") from None
        if manifest is None:
            raise InputError(f"{directory}: the guard was saved by a newer sayso; upgrade sayso")
        if compute_guard_version(content) != manifest.version:
            message = f"{directory}: the scorer has changed since it was saved; {_REFIT_HINT}"
            raise InputError(message)
        return cls(Scorer.from_bytes(content), manifest.certificate, manifest.version)

    def _build_verdict(self, case: Case, score: Score, model: str, policy: Policy) -> Verdict:
        call, rule = case.call, policy.find_case_rule(case)
        permission = get_permission(self.certificate, call.tool, model, policy, tool_digest=None)
        if self.scorer.is_outdated:
            permission = Permission.deny(f"{OUTDATED_REASON} Fit it again.")
        return build_verdict(call.tool, rule, score, policy, permission, self.version)


def _score_examples_that_may_act(
    scorer: Scorer, examples: Sequence[Example], policy: Policy
) -> list[Observation]:
    """Score `examples`, and return those that could act at some threshold."""
    max_weight = max(example.weight for example in examples)
    scores = scorer.scores([example.case for example in examples])
    return [
        Observation(e.run, e.case.call.tool, e.model, s.p_allow, e.allowed, e.weight / max_weight)
        for e, s in zip(examples, scores, strict=True)
        if s.p_allow is not None
        and find_evidence_denial(s.evidence) is None
        and policy.find_case_rule(e.case) is None
    ]


def _read_manifest(path: Path) -> _Manifest | None:
    """Return None if the manifest has a newer format."""
    data = json.loads(path.read_text(encoding="utf-8-sig"))
    is_newer = isinstance(data, dict) and data.get("format") not in (None, _FORMAT_VERSION)
    return None if is_newer else _Manifest.model_validate(data)


def _format_scorer_filename(version: str) -> str:
    return f"scorer-{version}.bin"


def _write_atomically(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
