"""The scorer's file format: a version line, then a compressed JSON header and raw arrays."""

import json
import re
import zlib
from itertools import accumulate, pairwise

import numpy as np

from sayso.guard._scoring.approval_rates import ApprovalRateTable
from sayso.guard._scoring.ensemble import Ensemble
from sayso.guard._scoring.feature_weights import FeatureWeights
from sayso.guard._scoring.model import ScorerModel
from sayso.guard._scoring.novelty import NoveltyDetector
from sayso.guard._scoring.precedent_index import PrecedentIndex, PrecedentSummary
from sayso.guard._verification.counts import DerivationCounts
from sayso.guard._verification.verifier import ToolProfile, Verifier
from sayso.guard.errors import InputError

# Stored weights are keyed by feature hashes, so any change to the features needs a new version.
# Format 1 has no verifier. It is read only to replay its verdicts, and never acts.
FORMAT_VERSION = 2
_COUNT_TYPES = {"keys": "<u8", "counts": "<f4", "top_users": "<u8", "top_user_counts": "<f4"}
_VERSION_LINE = re.compile(rb"sayso scorer (\d{1,6})\n")


def serialize_model(model: ScorerModel) -> bytes:
    blocks = [
        model.feature_weights.keys.astype("<u4").tobytes(),
        model.feature_weights.table.astype("<f4").tobytes(),
        np.array(sorted(model.novelty_detector.known_keys), "<u4").tobytes(),
        *model.precedent_indexes[0].fingerprints,
        *model.precedent_indexes[1].fingerprints,
    ]
    header: dict[str, object] = {
        "blend": model.ensemble.model_dump(by_alias=True),
        "typical": model.mean_effects.tolist(),
        "quotes": [index.summaries for index in model.precedent_indexes],
    }
    if verifier := model.verifier:
        header["tools"] = {tool: p.model_dump() for tool, p in verifier.profiles.items()}
        header["approval_rates"] = model.approval_rates.rates
        blocks += [getattr(verifier.counts, n).astype(t).tobytes() for n, t in _COUNT_TYPES.items()]
    header["blocks"] = [len(block) for block in blocks]
    body = b"".join([json.dumps(header).encode(), b"\n", *blocks])
    return b"sayso scorer %d\n" % (FORMAT_VERSION if verifier else 1) + zlib.compress(body, 1)


def deserialize_model(content: bytes) -> ScorerModel:
    if (match := _VERSION_LINE.match(content)) is None:
        raise InputError("the data is not a stored scorer: it has no `sayso scorer` header")
    if not 1 <= (version := int(match[1])) <= FORMAT_VERSION:
        fix = "upgrade sayso" if version > FORMAT_VERSION else "fit it again"
        raise InputError(f"the scorer has format version {version}, not {FORMAT_VERSION}; {fix}")
    try:
        return _parse_model_body(zlib.decompress(content[match.end() :]), version)
    except zlib.error, ValueError, KeyError, TypeError:
        raise InputError("the stored scorer is damaged; restore it, or fit it again") from None


def _parse_model_body(body: bytes, version: int) -> ScorerModel:
    header_line, _, blocks = body.partition(b"\n")
    header = json.loads(header_line)
    spans = pairwise(accumulate(header["blocks"], initial=0))
    keys, table, novelty_keys, *fingerprints = (blocks[start:end] for start, end in spans)
    allowed, rejected = ([s and PrecedentSummary(*s) for s in rows] for rows in header["quotes"])
    weight_table = np.frombuffer(table, "<f4").reshape(len(keys) // 4, 2)
    verifier, approval_rates = None, ApprovalRateTable()
    if version > 1:
        fingerprints, count_blocks = fingerprints[:-4], fingerprints[-4:]
        arrays = map(np.frombuffer, count_blocks, _COUNT_TYPES.values(), strict=True)
        count_keys, counts, top_users, top_user_counts = arrays
        verifier = Verifier(
            {tool: ToolProfile.model_validate(data) for tool, data in header["tools"].items()},
            DerivationCounts(count_keys, counts.reshape(-1, 2), top_users, top_user_counts),
        )
        approval_rates = ApprovalRateTable(header["approval_rates"])
    return ScorerModel(
        FeatureWeights(np.frombuffer(keys, "<u4"), weight_table),
        (
            PrecedentIndex(True, fingerprints[: len(allowed)], allowed),
            PrecedentIndex(False, fingerprints[len(allowed) :], rejected),
        ),
        NoveltyDetector(frozenset(np.frombuffer(novelty_keys, "<u4").tolist())),
        Ensemble.model_validate(header["blend"]),
        np.array(header["typical"], float),
        verifier,
        approval_rates,
    )
