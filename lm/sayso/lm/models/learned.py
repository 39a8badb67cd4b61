"""A mixture with context-dependent weights fitted on held-out text."""

from collections.abc import Sequence
from typing import Self, override

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from sayso.lm._arguments import iter_named_documents, normalise_weights, to_bytes
from sayso.lm.errors import InfinigramError
from sayso.lm.models.base import CONTEXT_WINDOW, Model
from sayso.lm.types import Documents, Floats, Text

_MAX_FITTING_BYTES = 1_000_000
_FEATURES_PER_MODEL = 3
_L2_PENALTY = 1.0


class Learned(Model):
    """The mixture Σ wᵢ(x) Pᵢ(a | x), with w = softmax(features · gate).

    Each model contributes three features: match length, entropy and agreement with the others.

    Args:
        models: The component models.
        gate: A finite array of shape (1 + 3 × len(models), len(models)), as `fit` produces.

    Raises:
        InfinigramError: `gate` has the wrong shape or is not finite.
    """

    def __init__(self, models: Sequence[Model], gate: Floats) -> None:
        self.models, self.gate = tuple(models), np.asarray(gate, np.float64)
        shape = (1 + _FEATURES_PER_MODEL * len(models), len(models))
        if self.gate.shape != shape or not np.isfinite(self.gate).all():
            raise InfinigramError(f"`gate` must be finite and have shape {shape}")

    @classmethod
    def fit(cls, models: Sequence[Model], held_out: Documents) -> Self:
        """Fit the gate by penalised maximum likelihood.

        Args:
            models: The component models.
            held_out: Text that resembles the model's future input.

        Returns:
            The fitted mixture.

        Raises:
            InfinigramError: `models` is empty, or `held_out` is empty or over 1 MB.
        """
        normalise_weights(None, len(models))  # raises if `models` is empty
        texts = [text for _, text in iter_named_documents(held_out)]
        if not 0 < (size := sum(map(len, texts))) <= _MAX_FITTING_BYTES:
            raise InfinigramError(
                f"`held_out` must have 1 to {_MAX_FITTING_BYTES:,} bytes; got {size:,}"
            )
        features, likelihoods = [], []
        for text in texts:
            for i, byte in enumerate(text):
                context_features, predictions = _compute_features_and_predictions(
                    models, text[max(i - CONTEXT_WINDOW, 0) : i]
                )
                features.append(context_features)
                likelihoods.append(predictions[:, byte].copy())
        return cls(models, _fit_gate_matrix(np.array(features), np.array(likelihoods)))

    def weights(self, context: Text) -> Floats:
        """Compute the mixture weights for a context.

        Args:
            context: The preceding text.

        Returns:
            One weight for each model. They sum to 1.
        """
        return np.asarray(
            softmax(_compute_features_and_predictions(self.models, context)[0] @ self.gate)
        )

    @override
    def predict(self, context: Text) -> Floats:
        features, predictions = _compute_features_and_predictions(self.models, context)
        return np.asarray(softmax(features @ self.gate) @ predictions)

    @override
    def match_length(self, context: Text) -> int:
        return max(model.match_length(context) for model in self.models)


def _compute_features_and_predictions(
    models: Sequence[Model], context: Text
) -> tuple[Floats, Floats]:
    """Return the gate's features for `context`, and each model's prediction."""
    window = to_bytes(context)[-CONTEXT_WINDOW:]
    predictions = np.array([model.predict(window) for model in models])
    lengths = np.log1p([model.match_length(window) for model in models])
    entropies = -(predictions * np.log(predictions)).sum(axis=1)
    agreement = np.sqrt(predictions * predictions.mean(axis=0)).sum(axis=1)
    return np.concatenate([[1], lengths, entropies, 4 * agreement]), predictions


def _fit_gate_matrix(features: Floats, likelihoods: Floats) -> Floats:
    shape = features.shape[1], likelihoods.shape[1]
    centre = np.append(0, features[:, 1:].mean(axis=0))
    centred = features - centre

    def compute_loss(flat: Floats) -> tuple[float, Floats]:
        weights = softmax(centred @ flat.reshape(shape), axis=1)
        mixed = (weights * likelihoods).sum(axis=1, keepdims=True)
        gradient = centred.T @ (weights - weights * likelihoods / mixed)
        value = _L2_PENALTY * (flat @ flat) / 2 - np.log(mixed).sum()
        return float(value), _L2_PENALTY * flat + gradient.ravel()

    start = np.zeros(shape).ravel()
    gate = minimize(compute_loss, start, jac=True, method="L-BFGS-B").x.reshape(shape)
    gate[0] -= centre @ gate
    return np.asarray(gate)
