"""The scorer, which maps a case to a calibrated `p_allow` and its evidence."""

import math
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.extraction import encode_case, encode_features, extract_features
from sayso.guard._features.source_builder import build_least_trusted_sources
from sayso.guard._features.text import truncate_text
from sayso.guard._scoring.factors import compute_top_factors
from sayso.guard._scoring.model import MAX_NOVELTIES, ScorerModel, ScorerOutput
from sayso.guard._scoring.serialization import deserialize_model, serialize_model
from sayso.guard.calibration import Floats
from sayso.guard.conversation import Case, Example
from sayso.guard.errors import InputError
from sayso.guard.verdict import Evidence, Score

# The BLAS thread limit is process-wide, so concurrent fits could restore the wrong value.
_FIT_LOCK = threading.Lock()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Scorer:
    """A fitted, calibrated model of `p_allow`. It is immutable and thread-safe."""

    model: ScorerModel

    @classmethod
    def fit(cls, examples: Sequence[Example], *, seed: int = 0) -> Self:
        """Fit a scorer, and calibrate it by cross-validation over `Example.group`.

        Args:
            examples: The labelled calls.
            seed: The seed for assigning groups to folds.

        Returns:
            The scorer. Equal `examples` and `seed` give an identical scorer.

        Raises:
            InputError: `examples` is empty, a weight is not positive and finite, or a signal
                reading is not finite.
        """
        if not examples:
            raise InputError("`examples` is empty: there are no labelled calls to fit on")
        for example in examples:
            if not 0 < example.weight < math.inf:
                raise InputError(
                    f"run {example.run}: `weight` must be positive and finite; got {example.weight}"
                )
            _validate_signals(example.case)
        calls = [encode_case(example.case) for example in examples]
        # BLAS threads do not speed up vectors of this size, and busy-wait on the server's cores.
        with _FIT_LOCK, _get_threadpool_controller().limit(limits=1, user_api="blas"):
            return cls(ScorerModel.fit(examples, calls, seed))

    def score(self, case: Case) -> Score:
        """Score one call, with the full evidence that a reviewer sees.

        Args:
            case: The call, the messages before it and its signal readings.

        Returns:
            `p_allow` with sources, precedents, factors and unfamiliar properties.

        Raises:
            InputError: A signal reading is not finite.
        """
        _validate_signals(case)
        context = CallContext(case)
        feature_sets = extract_features(context)
        call = encode_features(context, feature_sets)
        output = self.model.score_call(call, case, context)
        searches = zip(self.model.precedent_indexes, output.match_lengths, strict=True)
        precedents = (index.find_nearest_precedent(call, lengths) for index, lengths in searches)
        details = {
            "sources": build_least_trusted_sources(context),
            "precedents": tuple(filter(None, precedents)),
            "factors": compute_top_factors(self.model, output, context, feature_sets, case.signals),
        }
        evidence = _build_routing_evidence(output, case).model_copy(update=details)
        return Score(p_allow=output.p_allow, evidence=evidence)

    def scores(self, cases: Iterable[Case]) -> list[Score]:
        """Score many calls, with only the evidence that routing needs.

        Args:
            cases: The calls to score.

        Returns:
            For each case, the same `p_allow` as `score`, with `unfamiliar` and `signals`.

        Raises:
            InputError: A signal reading is not finite.
        """
        scores = []
        for case in cases:
            output = self._predict_case(case)
            evidence = _build_routing_evidence(output, case)
            scores.append(Score(p_allow=output.p_allow, evidence=evidence))
        return scores

    def p_allow(self, cases: Iterable[Case]) -> Floats:
        """Score many calls, without evidence.

        Args:
            cases: The calls to score.

        Returns:
            For each case, the same `p_allow` as `score`.

        Raises:
            InputError: A signal reading is not finite.
        """
        return np.array([self._predict_case(case).p_allow for case in cases], float)

    @property
    def unchecked_arguments(self) -> Mapping[str, tuple[str, ...]]:
        """For each tool, the arguments whose corrupted copies the scorer failed to reject."""
        profiles = self.model.verifier.profiles if self.model.verifier else {}
        return {
            t: names for t, profile in profiles.items() if (names := profile.unchecked_arguments)
        }

    @property
    def is_outdated(self) -> bool:
        """Whether the scorer has an older format. It then scores calls, but may not act."""
        return self.model.verifier is None

    def without_runs(self, run_ids: Collection[str]) -> Self:
        """Remove the stored text of some runs.

        Args:
            run_ids: The runs whose calls must no longer appear as precedents.

        Returns:
            A new scorer that gives the same `p_allow` for every case.
        """
        allowed, rejected = (
            i.copy_without_summaries(set(run_ids)) for i in self.model.precedent_indexes
        )
        return type(self)(replace(self.model, precedent_indexes=(allowed, rejected)))

    def to_bytes(self) -> bytes:
        """Return the scorer in a versioned binary format that contains no pickle."""
        return serialize_model(self.model)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Deserialize a scorer.

        Args:
            content: The result of `to_bytes`.

        Returns:
            The stored scorer.

        Raises:
            InputError: `content` is not a scorer, is damaged, or has another format version.
        """
        return cls(deserialize_model(bytes(content)))

    def _predict_case(self, case: Case) -> ScorerOutput:
        _validate_signals(case)
        return self.model.score_call(encode_case(case), case)


@cache
def _get_threadpool_controller() -> Any:
    import scipy.optimize  # noqa: F401  (the controller only detects scipy's BLAS once it is loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _validate_signals(case: Case) -> None:
    for name, reading in case.signals.items():
        if not math.isfinite(reading):
            raise InputError(f"the reading of signal {name} must be finite; got {reading}")


def _build_routing_evidence(output: ScorerOutput, case: Case) -> Evidence:
    novelties, unverified = (
        tuple(truncate_text(message, 200) for message in messages[:MAX_NOVELTIES])
        for messages in (output.novelties, output.verification.unverified)
    )
    # A novelty already stops the call, and more sentences would hide it.
    unverified = tuple(m for m in unverified if m not in novelties)[
        : MAX_NOVELTIES - len(novelties)
    ]
    return Evidence(
        unfamiliar=novelties + unverified, unverified=unverified, signals=dict(case.signals)
    )
