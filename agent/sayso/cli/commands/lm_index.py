"""The `sayso lm` commands that build, extend, tune and describe an index."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from sayso.cli.output import ProgressBar
from sayso.guard import InputError, escape_control_characters

if TYPE_CHECKING:
    from sayso.lm import Document, Infinigram

IndexArgument = Annotated[Path, Argument(help="The index directory.")]
PathsArgument = Annotated[list[Path], Argument(help="Files, directories and JSON Lines files.")]
FieldOption = Annotated[str, Option(help="The field of a JSON line that holds its text.")]
MemoryOption = Annotated[
    int | None, Option(min=1, help="Memory cap in megabytes. [default: half of physical memory]")
]


def build_index(
    paths: PathsArgument,
    out: Annotated[Path, Option(help="The output directory. Its index is replaced.")],
    loose: Annotated[
        bool, Option("--loose", help="Ignore case, spacing and Unicode form.")
    ] = False,
    normal_form: Annotated[str | None, Option(help="Such as 'nfc >> lowercase'.")] = None,
    augment: Annotated[
        str | None, Option(help="Any of case, whitespace, unicode and stem, joined with +.")
    ] = None,
    field: FieldOption = "text",
    memory: MemoryOption = None,
) -> None:
    """Index files, directories and JSON Lines."""
    from sayso.lm import Augmentation, Infinigram, NormalForm, parse_projection

    if loose and normal_form:
        raise InputError("--loose and --normal-form are mutually exclusive")
    form = parse_projection(normal_form or "loose") if loose or normal_form else None
    if not isinstance(form, NormalForm | None):
        raise InputError(f"{normal_form!r} is a projection but not a normal form")
    kinds = tuple(kind.strip().lower() for kind in augment.split("+")) if augment else ()
    augmentation = Augmentation(kinds) if kinds else None
    with _read_documents(paths, field) as documents:
        lm = Infinigram.build(
            documents,
            normal_form=form,
            augmentation=augmentation,
            folder=out,
            memory=memory and memory * 10**6,
        )
    _print_index_summary(lm)


def add_documents(
    index: IndexArgument,
    paths: PathsArgument,
    field: FieldOption = "text",
    memory: MemoryOption = None,
) -> None:
    """Add documents to an index."""
    from sayso.lm import Infinigram

    with _read_documents(paths, field) as documents:
        lm = Infinigram.append(index, documents, memory=memory and memory * 10**6)
    _print_index_summary(lm)


def tune_index(
    index: IndexArgument,
    paths: PathsArgument,
    smoothing: Literal["kneser-ney", "witten-bell", "add-k"] = "kneser-ney",
    field: FieldOption = "text",
) -> None:
    """Fit an index's smoothing and cache to held-out text."""
    from sayso.lm import SMOOTHING_METHODS, Infinigram

    with _read_documents(paths, field, "Tuning") as documents:
        method = SMOOTHING_METHODS[smoothing]()
        lm = Infinigram.update(index, lambda old: old.with_smoothing(method).tuned(documents))
    _print_index_summary(lm)


def verify_and_describe_index(index: IndexArgument) -> None:
    """Verify an index's checksums and print its settings."""
    from sayso.lm import Infinigram

    _print_index_summary(Infinigram.open(index))


def _print_index_summary(lm: Infinigram) -> None:
    from sayso.cli.terminal.console import SafeConsole

    rows = [
        ("documents", f"{len(lm):,}"),
        ("bytes", f"{lm.size:,}"),
        ("shards", f"{len(lm.shard_sizes)}, of {sum(lm.shard_sizes):,} bytes in all"),
        ("normal form", " >> ".join(lm.normal_form.steps) if lm.normal_form else "none"),
        ("augmentation", " + ".join(lm.augmentation.kinds) if lm.augmentation else "none"),
        ("smoothing", str(lm.smoothing)),
    ]
    SafeConsole().print_table(rows, truncate=False)


@contextmanager
def _read_documents(
    paths: list[Path], field: str, next_phase: str = "Sorting"
) -> Iterator[Iterator[Document]]:
    """Yield an iterator over the documents in `paths`, with a progress bar on a terminal."""
    from sayso.lm import list_files, read_file

    files = list_files(paths)
    bar = ProgressBar("Reading", sum(file.path.stat().st_size for file in files))
    binary_names: list[str] = []

    def iter_documents() -> Iterator[Document]:
        has_documents = False
        for file in files:
            for document in read_file(file, field, bar.advance):
                if isinstance(document.text, bytes) and not _is_utf8_text(document.text):
                    binary_names.append(document.name)
                has_documents = True
                yield document
        if not has_documents:
            raise InputError(f"there are no documents in {', '.join(map(str, paths))}")
        bar.start_phase(next_phase)

    with bar:
        yield iter_documents()
    if binary_names:
        others = f" and {len(binary_names) - 1:,} more" if binary_names[1:] else ""
        note = f"{binary_names[0]}{others}: not UTF-8 text, so indexed as raw bytes"
        print(escape_control_characters(note), file=sys.stderr)


def _is_utf8_text(data: bytes) -> bool:
    return len(data.decode("utf-8", "ignore").encode()) == len(data) and b"\0" not in data
