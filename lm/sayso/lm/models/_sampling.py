"""Samples bytes one at a time, constrained to valid UTF-8."""

import codecs
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sayso.lm._arguments import require_at_least
from sayso.lm.types import Floats

_MAX_CHARACTER_BYTES = 4
# UTF-8 sequence length by lead byte. Invalid lead bytes have infinite length.
_CHARACTER_BYTES = np.repeat([1, np.inf, 2, 3, 4, np.inf], [0x80, 0x42, 0x1E, 0x10, 5, 11])
# These lead bytes restrict the second byte, to exclude overlong forms, surrogates and values above
# U+10FFFF.
_SECOND_BYTE_RANGES = {
    b"\xe0": (0xA0, 0xC0),
    b"\xed": (0x80, 0xA0),
    b"\xf0": (0x90, 0xC0),
    b"\xf4": (0x80, 0x90),
}


def generate_text(
    predict: Callable[[bytes], Floats],
    prompt: bytes,
    max_bytes: int,
    temperature: float,
    top_k: int | None,
    seed: int | None,
    stop: str | None,
) -> str:
    require_at_least("max_bytes", max_bytes, 0)
    require_at_least("temperature", temperature, 0)
    if top_k is not None:
        require_at_least("top_k", top_k, 1)
    rng = np.random.default_rng(seed)
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(prompt[-_MAX_CHARACTER_BYTES:])
    output = ""
    for remaining_bytes in range(max_bytes, 0, -1):
        valid_mask = _build_valid_utf8_byte_mask(decoder.getstate()[0], remaining_bytes)
        byte = bytes([sample_index(predict(prompt) * valid_mask, temperature, top_k, rng)])
        prompt += byte
        output += decoder.decode(byte)
        if stop and output.endswith(stop):
            return output.removesuffix(stop)
    return output


def sample_index(
    weights: Floats, temperature: float, top_k: int | None, rng: np.random.Generator
) -> int:
    """Sample from the `top_k` largest `weights`, each raised to 1 / `temperature`."""
    if temperature == 0:
        return int(np.argmax(weights))
    candidates = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)][:top_k]
    tempered = (weights[candidates] / weights.max()) ** (1 / temperature)
    return int(rng.choice(candidates, p=tempered / tempered.sum()))


def _build_valid_utf8_byte_mask(pending: bytes, remaining_bytes: int) -> NDArray[np.bool_]:
    if not pending:
        return np.asarray(remaining_bytes >= _CHARACTER_BYTES)
    lo, hi = _SECOND_BYTE_RANGES.get(pending, (0x80, 0xC0))
    return (lo <= np.arange(256)) & (np.arange(256) < hi)
