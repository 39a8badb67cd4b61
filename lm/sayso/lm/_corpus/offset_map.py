"""Maps offsets in a normalised text to offsets in the original."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable

from sayso.lm._arguments import find_character_start
from sayso.lm.projections.normal_forms import NormalForm

_BLOCK_BYTES = 512
# No normalisation step merges printable ASCII or a CJK ideograph with the preceding character.
_SAFE_SPLIT = re.compile(rb"[!-~\xe4-\xe9]")


class OffsetMap:
    """Normalises the original lazily in blocks, and maps an offset by bisecting its block."""

    def __init__(self, original: bytes | memoryview, form: NormalForm | None) -> None:
        self._original, self._form = original, form
        self._blocks = [(0, 0)]  # each block's (normalised, original) start offsets

    def map_span_to_original(self, start: int, end: int) -> tuple[int, int]:
        """Return the whole-character span of the original that produces normalised[start:end]."""
        if self._form is None:
            return start, end
        normalise = self._form.normalise
        return self._map_offset_to_original(start, normalise, False), self._map_offset_to_original(
            end, normalise, True
        )

    def _map_offset_to_original(
        self, offset: int, normalise: Callable[[bytes], bytes], round_up: bool
    ) -> int:
        blocks = self._extend_blocks(offset, normalise)
        block_index = bisect_right(blocks, offset, key=lambda block: block[0]) - 1
        normal_start, start = blocks[block_index]
        if offset == normal_start or block_index + 1 == len(blocks):
            return start
        block = bytes(self._original[start : blocks[block_index + 1][1]])

        def measure_prefix(split: int) -> int:
            return normal_start + len(normalise(block[: find_character_start(block, split)]))

        splits = range(len(block) + 1)
        if round_up:
            offset = measure_prefix(bisect_left(splits, offset, key=measure_prefix))
        # Take the last matching split, which keeps whitespace runs and combining marks together.
        return start + find_character_start(
            block, bisect_right(splits, offset, key=measure_prefix) - 1
        )

    def _extend_blocks(
        self, offset: int, normalise: Callable[[bytes], bytes]
    ) -> list[tuple[int, int]]:
        blocks = list(self._blocks)  # copy, because threads share the map
        normal_start, start = blocks[-1]
        while normal_start <= offset and start < len(self._original):
            split = _SAFE_SPLIT.search(self._original, start + _BLOCK_BYTES)
            stop = split.start() if split else len(self._original)
            normal_start += len(normalise(bytes(self._original[start:stop])))
            start = stop
            blocks.append((normal_start, start))
        self._blocks = blocks
        return blocks
