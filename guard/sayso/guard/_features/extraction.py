"""Run every extractor on a call, and hash the features into the model's input."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.guard._features.call_context import CallContext
from sayso.guard._features.extractors.amounts import add_amount_features
from sayso.guard._features.extractors.call_content import add_content_features
from sayso.guard._features.extractors.call_history import add_history_features
from sayso.guard._features.extractors.conditions import add_numeric_condition_features
from sayso.guard._features.extractors.dates import add_date_features
from sayso.guard._features.extractors.record_selection import add_record_selection_features
from sayso.guard._features.extractors.request_match import add_request_match_features
from sayso.guard._features.extractors.value_context import add_value_context_features
from sayso.guard._features.extractors.value_origin import add_origin_features
from sayso.guard._features.feature_set import FeatureSet, NoveltyCheck
from sayso.guard._features.hashing import KeyArray, hash_key_pairs, hash_strings
from sayso.guard.conversation import Case

# The index of each group is part of its stored keys, so the order must not change.
FEATURE_GROUPS: dict[str, list[Callable[[CallContext, FeatureSet], None]]] = {
    "provenance": [add_origin_features],
    "value context": [add_value_context_features],
    "request match": [add_request_match_features],
    "record selection": [add_record_selection_features],
    "quantities": [add_date_features, add_amount_features, add_numeric_condition_features],
    "call history": [add_history_features],
    "call content": [add_content_features],
}
# Key layout: bits 5 to 31 hold the hash, bits 2 to 4 the group, bits 0 and 1 the feature type.
_INDICATOR, _TOKEN, _INTERACTION = range(3)
_HASH_MASK = np.uint32(0xFFFFFFE0)
# Tokens and interactions are numerous and noisy, so they are scaled down.
_SCALE_BY_TYPE = np.array([1.0, 0.4, 0.3], np.float32)


@dataclass(frozen=True, slots=True)
class EncodedCall:
    """The model's input for one call. Part 0 is the whole call; each value is a further part."""

    tool: str
    keys: KeyArray
    part_indices: NDArray[np.uint8]  # the part that each key describes
    part_count: int
    fingerprint: bytes  # one hash byte for each token of the request's end and of the call
    novelty_checks: tuple[NoveltyCheck, ...]
    is_fully_traced: bool


_ENCODING_CACHE: dict[int, tuple[EncodedCall, Any]] = {}


def get_group_indices(keys: KeyArray) -> NDArray[np.intp]:
    """Return the index in `FEATURE_GROUPS` of each key."""
    return ((keys & 31) >> 2).astype(np.intp)


def get_feature_scales(keys: KeyArray) -> NDArray[np.float32]:
    return _SCALE_BY_TYPE.take(keys & 3)


def extract_features(context: CallContext) -> list[FeatureSet]:
    """Return one `FeatureSet` for each entry of `FEATURE_GROUPS`."""
    feature_sets = [FeatureSet(context.call.tool) for _ in FEATURE_GROUPS]
    for extractors, features in zip(FEATURE_GROUPS.values(), feature_sets, strict=True):
        for add_features in extractors:
            add_features(context, features)
    return feature_sets


def encode_features(context: CallContext, feature_sets: list[FeatureSet]) -> EncodedCall:
    """Hash `feature_sets` into distinct keys, sorted by part."""
    names: list[str] = []
    entry_tags, entry_sizes = [], []
    for group_index, features in enumerate(feature_sets):
        for feature_type, entries in (
            (_INDICATOR, features.indicators),
            (_TOKEN, features.tokens),
            (_INTERACTION, features.interactions),
        ):
            for value, entry_names in entries:
                names += entry_names
                part_index = context.get_part_index(value)
                entry_tags.append(part_index << 5 | group_index << 2 | feature_type)
                entry_sizes.append(len(entry_names))
    keys, tags = hash_strings(names), np.repeat(np.array(entry_tags, np.uint64), entry_sizes)
    is_crossed, request_keys = tags & 3 == _INTERACTION, context.request.token_keys
    keys = np.concatenate([keys[~is_crossed], hash_key_pairs(keys[is_crossed], request_keys)])
    tags = np.concatenate([tags[~is_crossed], np.repeat(tags[is_crossed], len(request_keys))])
    rows = np.sort(tags >> 5 << 32 | keys & _HASH_MASK | tags & 31)
    rows = rows[np.append(True, rows[1:] != rows[:-1])]
    return EncodedCall(
        context.call.tool,
        rows.astype(np.uint32),
        (rows >> 32).astype(np.uint8),
        len(context.traces) + 1,
        _compute_fingerprint(context),
        tuple(check for features in feature_sets for check in features.novelty_checks),
        context.is_fully_traced,
    )


def encode_case(case: Case) -> EncodedCall:
    """Extract and encode features, cached for the lifetime of `case` because refits reuse it."""
    if (entry := _ENCODING_CACHE.get(key := id(case))) is None:
        context = CallContext(case)
        call = encode_features(context, extract_features(context))
        entry = _ENCODING_CACHE[key] = call, weakref.ref(case, partial(_ENCODING_CACHE.pop, key))
    return entry[0]


def _compute_fingerprint(context: CallContext) -> bytes:
    tokens = [*context.request.last_tokens, context.call.tool]
    for trace in context.traces[:20]:
        tokens += [f"{trace.value.argument}=", *trace.value.tokens[:36]]
    return hash_strings(tokens).astype(np.uint8).tobytes()
