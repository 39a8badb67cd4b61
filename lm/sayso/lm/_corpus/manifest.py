"""The JSON manifest that lists an index's shards and settings."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import xxhash

from sayso.lm._corpus.corpus import Corpus
from sayso.lm._index.index import Index
from sayso.lm._index.shard import Shard
from sayso.lm.errors import InfinigramError
from sayso.lm.projections.augmentations import Augmentation
from sayso.lm.projections.normal_forms import NormalForm
from sayso.lm.smoothing._context_cache import ContextCache
from sayso.lm.smoothing._predictor import Predictor
from sayso.lm.smoothing.methods import SMOOTHING_METHODS

FORMAT_VERSION = 1


def make_corruption_error(location: object, cause: object) -> InfinigramError:
    return InfinigramError(f"{location} is damaged: {cause}. Restore it, or build the index again")


def serialize_manifest(corpus: Corpus, predictor: Predictor) -> bytes:
    """Return the manifest as one line of JSON."""
    smoothing: Any = predictor.smoothing
    method_names = {method_class: name for name, method_class in SMOOTHING_METHODS.items()}
    if (method := method_names.get(type(smoothing))) is None:
        raise InfinigramError(f"only {', '.join(SMOOTHING_METHODS)} smoothing can be saved")
    body = {
        "shards": [(shard.checksum, len(shard.data)) for shard in corpus.originals.shards],
        "variants": [(shard.checksum, len(shard.data)) for shard in corpus.variants],
        "normal_form": corpus.normal_form and corpus.normal_form.steps,
        "augmentation": corpus.augmentation and corpus.augmentation.kinds,
        "smoothing": (method, asdict(smoothing)),
        "cache": predictor.cache.table,
        "cached": predictor.is_cache_enabled,
    }
    return json.dumps(
        {"infinigram": FORMAT_VERSION, "checksum": _compute_checksum(body), "index": body}
    ).encode()


def load_from_manifest(
    manifest: bytes, location: object, load_shard: Callable[[str, int], Shard]
) -> tuple[Corpus, Predictor]:
    """Load an index, calling `load_shard(checksum, size)` for each shard in order."""
    try:
        record = json.loads(manifest)
        version = int(record["infinigram"])
    except ValueError, KeyError, TypeError, OverflowError, RecursionError:
        raise make_corruption_error(location, "the manifest is truncated or invalid") from None
    if version > FORMAT_VERSION:
        raise InfinigramError(
            f"{location} has format version {version}, and this sayso reads "
            f"{FORMAT_VERSION}: upgrade sayso"
        )
    body = record.get("index")
    if record.get("checksum") != _compute_checksum(body):
        raise make_corruption_error(location, "the manifest checksum does not match")
    try:
        method, parameters = body["smoothing"]
        cache = ContextCache(body["cache"])
        corpus = Corpus(
            Index([load_shard(*entry) for entry in body["shards"]]),
            tuple(load_shard(*entry) for entry in body["variants"]),
            NormalForm(tuple(body["normal_form"])) if body["normal_form"] else None,
            Augmentation(tuple(body["augmentation"])) if body["augmentation"] else None,
        )
        return corpus, Predictor(SMOOTHING_METHODS[method](**parameters), cache, body["cached"])
    except (KeyError, TypeError) as error:
        raise make_corruption_error(location, f"invalid settings ({error!r})") from None


def _compute_checksum(body: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(body).encode())
