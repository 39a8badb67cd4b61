"""Opens a corpus source as an infinigram."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike

from sayso.guard.errors import InputError
from sayso.lm import LOOSE, Infinigram, InfinigramError, is_saved_index, read_documents

type CorpusSource = Infinigram | str | PathLike[str] | Mapping[str, str | bytes]

MAX_REINDEX_BYTES = 200_000_000


@contextmanager
def translate_lm_errors() -> Iterator[None]:
    """Re-raise `InfinigramError` as `InputError`."""
    try:
        yield
    except InfinigramError as error:
        raise InputError(str(error)) from None


def open_corpus(source: CorpusSource, *, exact: bool = False) -> Infinigram:
    """Return `source` as an index, with a normal form unless `exact`. Reindex it if needed."""
    form = None if exact else LOOSE
    with translate_lm_errors():
        if isinstance(source, Mapping):
            return Infinigram.build(source, normal_form=form)
        if not isinstance(source, Infinigram):
            if not is_saved_index(source):
                return Infinigram.build(read_documents(source), normal_form=form)
            source = Infinigram.open(source)
        if (source.normal_form is None) == exact:
            return source
        if source.size > MAX_REINDEX_BYTES:
            raise InputError(
                f"{source} is over {MAX_REINDEX_BYTES:,} bytes, too large to reindex in memory: "
                f"build it {'without a' if exact else 'with the loose'} normal form"
            )
        return Infinigram.build(
            source.documents(), normal_form=form, augmentation=source.augmentation
        )
