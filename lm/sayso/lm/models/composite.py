"""Models that query through a projection, and models that combine other models."""

from collections.abc import Callable, Sequence
from typing import override

import numpy as np

from sayso.lm._arguments import normalise_weights, to_bytes
from sayso.lm.models.base import CONTEXT_WINDOW, Model
from sayso.lm.models.infinigram import Infinigram
from sayso.lm.projections.augmentations import Augmentation
from sayso.lm.projections.base import Identity, Projection, Recency, Switch
from sayso.lm.types import Documents, Floats, Text


class Projected(Model):
    """The model P(a | x) = P(a | π(x)). Several projected contexts are mixed equally.

    Args:
        corpus: The index to query.
        projection: The projection π.
    """

    def __init__(self, corpus: Infinigram, projection: Projection) -> None:
        self.corpus, self.projection = corpus, projection
        self._last_projection: tuple[bytes | None, tuple[bytes, ...]] = None, ()

    @override
    def predict(self, context: Text) -> Floats:
        return np.asarray(self.corpus.predict_batch(self._project_context(context)).mean(axis=0))

    @override
    def match_length(self, context: Text) -> int:
        return max(map(self.corpus.match_length, self._project_context(context)))

    def _project_context(self, context: Text) -> tuple[bytes, ...]:
        # Projection can dominate the cost, and `predict` and `match_length` often share a context.
        window, cached = to_bytes(context)[-CONTEXT_WINDOW:], self._last_projection
        if cached[0] != window:
            self._last_projection = cached = window, self.projection(window, self.corpus)
        return cached[1]


class InfinigramModel(Projected):
    """A `Projected` model that builds its own index.

    Args:
        corpus: The documents to index.
        projection: The projection of each context. The default is `Identity()`.
        augmentation: The variants to index with the documents.
    """

    def __init__(
        self,
        corpus: Documents,
        projection: Projection | None = None,
        augmentation: Augmentation | None = None,
    ) -> None:
        index = Infinigram.build(corpus, augmentation=augmentation)
        super().__init__(index, projection or Identity())


class Adaptive(Projected):
    """A `Projected` model that selects a projection for each context.

    Args:
        corpus: The index to query.
        choose: A function from a context to its projection.
    """

    def __init__(self, corpus: Infinigram, choose: Callable[[bytes], Projection]) -> None:
        super().__init__(corpus, Switch(choose))


class Mixture(Model):
    """The mixture Σ wᵢ Pᵢ(a | x).

    Args:
        models: The component models.
        weights: One nonnegative weight for each model, scaled to sum to 1. Equal by default.

    Raises:
        InfinigramError: `models` is empty, or `weights` is invalid.
    """

    def __init__(self, models: Sequence[Model], weights: Sequence[float] | None = None) -> None:
        self.models, self.weights = tuple(models), normalise_weights(weights, len(models))

    @override
    def predict(self, context: Text) -> Floats:
        return np.asarray(self.weights @ [model.predict(context) for model in self.models])

    @override
    def match_length(self, context: Text) -> int:
        active_models = (
            model for model, weight in zip(self.models, self.weights, strict=True) if weight
        )
        return max(model.match_length(context) for model in active_models)

    @override
    def logprobs(self, text: Text, context: Text = b"") -> Floats:
        probabilities = np.exp([model.logprobs(text, context) for model in self.models])
        return np.asarray(np.log(self.weights @ probabilities))


class MultiScale(Mixture):
    """A mixture of projections of different context lengths.

    Args:
        corpus: The index to query.
        scales: (length, projection) pairs. Each projection receives the last `length` bytes.
        weights: One weight for each scale, as in `Mixture`.
    """

    def __init__(
        self,
        corpus: Infinigram,
        scales: Sequence[tuple[int, Projection]],
        weights: Sequence[float] | None = None,
    ) -> None:
        models = [Projected(corpus, Recency(length) >> projection) for length, projection in scales]
        super().__init__(models, weights)


class BestOf(Model):
    """Gives each byte its maximum probability over the models, rescaled to sum to 1.

    Args:
        models: The component models.

    Raises:
        InfinigramError: `models` is empty.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        normalise_weights(None, len(models))  # raises if `models` is empty
        self.models = tuple(models)

    @override
    def predict(self, context: Text) -> Floats:
        window = to_bytes(context)[-CONTEXT_WINDOW:]
        maxima = np.max([model.predict(window) for model in self.models], axis=0)
        return np.asarray(maxima / maxima.sum())

    @override
    def match_length(self, context: Text) -> int:
        return max(model.match_length(context) for model in self.models)
