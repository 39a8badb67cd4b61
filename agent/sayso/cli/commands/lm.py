"""`sayso lm`: build an infinigram index, and query it."""

import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sayso.cli.commands import lm_index
from sayso.cli.commands.lm_index import IndexArgument
from sayso.cli.options import create_command_group
from sayso.guard import InputError, escape_control_characters

if TYPE_CHECKING:
    from sayso.lm import Infinigram, Model, Place

app = create_command_group(
    "Build and query an infinigram index. A TEXT of - is read from standard input."
)
app.command("build")(lm_index.build_index)
app.command("add")(lm_index.add_documents)
app.command("tune")(lm_index.tune_index)
app.command("info")(lm_index.verify_and_describe_index)

TextArgument = Annotated[str, Argument(help="The text, or - for standard input.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON Lines.")]
LimitOption = Annotated[int, Option(min=1, help="The maximum number of results to print.")]
OrderOption = Annotated[int | None, Option("-n", min=1, help="Use exactly n - 1 bytes of context.")]
VariantsOption = Annotated[bool, Option("--variants", help="Include the augmentation's variants.")]
CacheOption = Annotated[bool, Option("--cache", help="Also use the text's own n-grams.")]
ProjectionOption = Annotated[
    str | None,
    Option(help="A projection for the context, such as 'identity | lowercase >> edit(1, 16)'."),
]


@app.command("count")
def count_phrases(
    index: IndexArgument,
    phrases: Annotated[list[str], Argument(help="One or more; - reads one a line.")],
    variants: VariantsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Count each phrase."""
    queries = (
        _read_argument_or_stdin("-").splitlines()
        if phrases == ["-"]
        else list(map(os.fsencode, phrases))
    )
    lm = _open_index(index, variants)
    for query, count in zip(queries, lm.count_batch(queries).tolist(), strict=True):
        _print_result(
            as_json, f"{count}\t{_quote_bytes(query)}", phrase=_decode_bytes(query), count=count
        )


@app.command("suffix")
def show_longest_suffix(
    index: IndexArgument,
    text: TextArgument,
    variants: VariantsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the longest suffix of a text that occurs."""
    lm = _open_index(index, variants)
    normalised = lm.normalise(_read_argument_or_stdin(text))
    length, count = lm.longest_suffix(normalised)
    suffix = normalised[len(normalised) - length :]
    line = f"{_quote_bytes(suffix)}\tlength {length}\tcount {count}"
    _print_result(as_json, line, suffix=_decode_bytes(suffix), length=length, count=count)


@app.command("next")
def count_next_bytes(
    index: IndexArgument,
    text: TextArgument,
    n: OrderOption = None,
    limit: LimitOption = 10,
    variants: VariantsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Count the bytes that follow a text's longest suffix."""
    lm = _open_index(index, variants)
    counts = lm.next_counts(_read_argument_or_stdin(text), n)
    if not counts.any():
        print("Nothing follows that context.", file=sys.stderr)
    for byte in (-counts).argsort(kind="stable")[: min(limit, int((counts > 0).sum()))].tolist():
        count, probability = int(counts[byte]), float(counts[byte] / counts.sum())
        line = f"{_quote_bytes(bytes([byte]))}\t{count}\t{probability:.4f}"
        _print_result(as_json, line, byte=byte, count=count, probability=probability)


@app.command("predict")
def predict_next_bytes(
    index: IndexArgument,
    text: TextArgument,
    limit: LimitOption = 10,
    projection: ProjectionOption = None,
    cache: CacheOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the likeliest next bytes, smoothed."""
    lm = _open_index(index)
    probabilities = _build_model(lm, projection, cache).predict(_read_argument_or_stdin(text))
    for byte in (-probabilities).argsort(kind="stable")[:limit].tolist():
        line = f"{_quote_bytes(bytes([byte]))}\t{probabilities[byte]:.4f}"
        _print_result(as_json, line, byte=byte, probability=float(probabilities[byte]))


@app.command("score")
def score_text(
    index: IndexArgument,
    text: TextArgument,
    per_byte: Annotated[bool, Option("--per-byte", help="Print each byte's bits.")] = False,
    projection: ProjectionOption = None,
    cache: CacheOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compute a text's bits per byte and perplexity."""
    from sayso.lm import bits_per_byte, perplexity

    data = _read_argument_or_stdin(text)
    lm = _open_index(index)
    logprobs = _build_model(lm, projection, cache).logprobs(data)
    mean_bits, text_perplexity = bits_per_byte(logprobs), perplexity(logprobs)
    if not per_byte:
        line = (
            f"{mean_bits:.3f} bits per byte, perplexity {text_perplexity:.2f}, "
            f"over {len(data):,} bytes"
        )
        _print_result(
            as_json, line, bits_per_byte=mean_bits, perplexity=text_perplexity, bytes=len(data)
        )
        return
    for byte, bits in zip(data, (-logprobs / math.log(2)).tolist(), strict=True):
        _print_result(as_json, f"{_quote_bytes(bytes([byte]))}\t{bits:.3f}", byte=byte, bits=bits)


@app.command("generate")
def generate_text(
    index: IndexArgument,
    text: TextArgument = "",
    max_bytes: Annotated[int, Option(min=0, max=100_000)] = 200,
    temperature: Annotated[float, Option(min=0, help="0 is greedy.")] = 0.0,
    top_k: Annotated[int | None, Option(min=1)] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    projection: ProjectionOption = None,
    cache: CacheOption = False,
) -> None:
    """Continue a text."""
    lm = _open_index(index)
    continuation = _build_model(lm, projection, cache).generate(
        _read_argument_or_stdin(text), max_bytes, temperature=temperature, top_k=top_k, seed=seed
    )
    print(escape_control_characters(continuation))


@app.command("search")
def search_documents(
    index: IndexArgument,
    clauses: Annotated[
        list[str] | None, Argument(help="All must match. Each is a phrase, or 'one OR other'.")
    ] = None,
    about: Annotated[str, Option(help="Free text to rank by.")] = "",
    limit: LimitOption = 10,
    variants: VariantsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find and rank documents."""
    if not (clauses or about):
        raise InputError("search requires a phrase or --about")
    alternatives = [os.fsencode(clause).split(b" OR ") for clause in clauses or ()]
    lm = _open_index(index, variants)
    hits = lm.search(*alternatives, about=os.fsencode(about), limit=limit)
    for hit in hits:
        line = f"{_format_location(lm, hit)}\t{hit.score:.2f}\t{_format_single_line(hit.snippet)}"
        _print_result(as_json, line, **vars(hit), line=lm.line(hit))
    if not hits:
        print("No document matches.", file=sys.stderr)


@app.command("attribute")
def attribute_text(
    index: IndexArgument,
    text: TextArgument,
    min_length: Annotated[int, Option(min=1, help="The minimum span length in bytes.")] = 16,
    as_json: JsonOption = False,
) -> None:
    """Show which spans of a text are in the corpus, and where."""
    lm = _open_index(index)
    attribution = lm.attribute(_read_argument_or_stdin(text), min_length)
    for span in attribution.spans:
        sources = ", ".join(_format_location(lm, location) for location in span.sources)
        line = f"{span.start}-{span.end}\t{_quote_bytes(span.text)}\tcount {span.count}\t{sources}"
        json_fields = {"text": _decode_bytes(span.text), "sources": list(map(vars, span.sources))}
        _print_result(as_json, line, **vars(span) | json_fields)
    _print_result(
        as_json, f"{attribution.coverage:.1%} of the text is covered", coverage=attribution.coverage
    )


@app.command("nearest")
def show_nearest_strings(
    index: IndexArgument,
    text: TextArgument,
    max_distance: Annotated[int, Option(help="The maximum number of edits, from 0 to 4.")] = 2,
    limit: LimitOption = 10,
    as_json: JsonOption = False,
) -> None:
    """Show the corpus's nearest strings in edit distance."""
    lm = _open_index(index)
    neighbours = lm.nearest(_read_argument_or_stdin(text), max_distance)
    for string, distance, count in neighbours[:limit]:
        line = f"{_quote_bytes(string)}\tdistance {distance}\tcount {count}"
        _print_result(as_json, line, text=_decode_bytes(string), distance=distance, count=count)
    if not neighbours:
        print(f"Nothing is within {max_distance} edits.", file=sys.stderr)


def _open_index(directory: Path, include_variants: bool = False) -> Infinigram:
    from sayso.lm import Infinigram

    lm = Infinigram.open(directory)
    return lm.with_variants() if include_variants else lm


def _build_model(lm: Infinigram, projection: str | None, use_cache: bool) -> Model:
    from sayso.lm import Projected, parse_projection

    lm = lm.with_cache(use_cache)
    return lm if projection is None else Projected(lm, parse_projection(projection))


def _read_argument_or_stdin(text: str) -> bytes:
    if Path(text).is_file():
        path = _format_single_line(text)
        print(f"Using {path} as literal text. To read that file, pass: - < {path}", file=sys.stderr)
    return sys.stdin.buffer.read() if text == "-" else os.fsencode(text)


def _print_result(as_json: bool, text_line: str, /, **record: Any) -> None:
    print(json.dumps(record) if as_json else text_line)


def _decode_bytes(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def _quote_bytes(data: bytes) -> str:
    return '"' + escape_control_characters(_decode_bytes(data), exempt="") + '"'


def _format_single_line(text: str) -> str:
    return escape_control_characters(" ".join(text.split()), exempt="")


def _format_location(lm: Infinigram, location: Place) -> str:
    return f"{escape_control_characters(location.source, exempt='')} line {lm.line(location)}"
