"""Converts a distribution over normalised bytes to a distribution over original bytes."""

import numpy as np

from sayso.lm.projections.normal_forms import NormalForm
from sayso.lm.types import Floats, Ints

_CLASS_COUNT = 6
_BYTE_CLASS = np.full(256, 5)
for _class, _members in enumerate([range(97, 123), range(65, 91), b" ", b"\n", b"\t\r\v\f"]):
    _BYTE_CLASS[list(_members)] = _class
_CLASS_SIZE = np.bincount(_BYTE_CLASS)[_BYTE_CLASS]
_STATE_COUNT = _CLASS_COUNT**3
_CORPUS_WEIGHT = 8  # weight of the corpus prior, in bytes of context


class Denormaliser:
    """Splits a normalised byte's probability among the ASCII bytes that normalise to it.

    The split follows an order-3 Markov model of byte classes (lower case, upper case, space,
    newline, tab, other), estimated from `sample` and from the context.
    """

    def __init__(self, form: NormalForm, sample: bytes) -> None:
        self._normalised_byte = np.array([form.normalise(bytes([byte]))[0] for byte in range(256)])
        self._is_collapsible = np.array(
            [len(form.normalise(bytes([32, b]))) == 1 for b in range(256)]
        )
        states, classes = _compute_states_and_classes(sample)
        counts = np.bincount(
            states[:-1] * _CLASS_COUNT + classes, minlength=_STATE_COUNT * _CLASS_COUNT
        )
        transitions = counts.reshape(_STATE_COUNT, _CLASS_COUNT) + 0.2
        self._prior_counts = _CORPUS_WEIGHT * transitions / transitions.sum(axis=1, keepdims=True)

    def denormalise_probabilities(self, normalised: Floats, context: bytes) -> Floats:
        states, classes = _compute_states_and_classes(context)
        context_counts = np.bincount(classes[states[:-1] == states[-1]], minlength=_CLASS_COUNT)
        class_counts = self._prior_counts[states[-1]] + context_counts
        priors = (class_counts / class_counts.sum())[_BYTE_CLASS] / _CLASS_SIZE
        share = priors / np.bincount(self._normalised_byte, priors, 256)[self._normalised_byte]
        probabilities = normalised[self._normalised_byte] * share
        # Repeated whitespace is absent from the normalised text, so only `priors` predicts it.
        collapsed = self._is_collapsible & bool(context and self._is_collapsible[context[-1]])
        probabilities[collapsed] = 0
        probabilities *= (1 - priors[collapsed].sum()) / probabilities.sum()
        return np.asarray(np.where(collapsed, priors, probabilities))


def _compute_states_and_classes(text: bytes) -> tuple[Ints, Ints]:
    """Return the Markov state before each byte and after the last, and each byte's class."""
    classes = _BYTE_CLASS[np.frombuffer(b"\n\n\n" + text, np.uint8)]
    return (classes[:-2] * _CLASS_COUNT + classes[1:-1]) * _CLASS_COUNT + classes[2:], classes[3:]
