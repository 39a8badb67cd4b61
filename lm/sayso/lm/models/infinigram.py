"""The infinigram: an index for exact queries, and the language model over it."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import override

import numpy as np

from sayso.lm._arguments import iter_named_documents, to_bytes
from sayso.lm._corpus import storage
from sayso.lm._corpus.corpus import Corpus
from sayso.lm._queries.exact import ExactQueries
from sayso.lm.errors import InfinigramError
from sayso.lm.models.base import CONTEXT_WINDOW, Model
from sayso.lm.projections.augmentations import Augmentation
from sayso.lm.projections.normal_forms import NormalForm
from sayso.lm.smoothing._predictor import Predictor
from sayso.lm.smoothing.methods import Smoothing
from sayso.lm.types import Documents, Floats, Text

_Directory = str | PathLike[str]


class Infinigram(ExactQueries, Model):
    """An immutable index and its language model. Create it with `build`, `open` or `from_bytes`.

    Those methods supply the constructor's `corpus` and `predictor`, which are internal types.
    """

    def __init__(self, corpus: Corpus, predictor: Predictor) -> None:
        super().__init__(corpus)
        self._predictor = predictor

    @classmethod
    def build(
        cls,
        documents: Documents,
        *,
        normal_form: NormalForm | None = None,
        augmentation: Augmentation | None = None,
        folder: _Directory | None = None,
        memory: int | None = None,
    ) -> Infinigram:
        """Index documents. An iterator is read once.

        Args:
            documents: A text, an iterable of texts or `Document`s, or a mapping of name to text.
            normal_form: The normal form to apply to documents and queries.
            augmentation: The variants to index with each document.
            folder: If set, each shard is saved in this directory when it is built, so the corpus
                can exceed memory.
            memory: The maximum bytes used to build one shard. The default is half of physical
                memory.

        Returns:
            The index.

        Raises:
            InfinigramError: `normal_form` is not a `NormalForm`, or a document does not fit in
                `memory`.
        """
        if not isinstance(normal_form, NormalForm | None):
            raise InfinigramError(
                f"{normal_form!r} cannot be a normal form: "
                "join Lowercase, CaseFold, Whitespace and Unicode with >>"
            )
        empty = cls(Corpus(normal_form=normal_form, augmentation=augmentation), Predictor())
        if folder is None:
            return empty.add(documents, memory=memory)
        with storage.open_locked_writer(Path(folder)) as writer:
            return empty._add_and_commit(writer, documents, memory)

    @classmethod
    def open(cls, folder: _Directory, *, verify: bool = True) -> Infinigram:
        """Memory-map a saved index.

        Args:
            folder: The directory of the saved index.
            verify: Whether to read every shard once and compare its checksum.

        Returns:
            The index.

        Raises:
            InfinigramError: The index is missing, corrupt or in a newer format.
        """
        return cls(*storage.load_index_directory(Path(folder), verify))

    @classmethod
    def from_bytes(cls, blob: bytes) -> Infinigram:
        """Deserialize an index.

        Args:
            blob: The result of `to_bytes`.

        Returns:
            The index.

        Raises:
            InfinigramError: `blob` is corrupt or in a newer format.
        """
        return cls(*storage.deserialize_index(bytes(blob)))

    @classmethod
    def append(
        cls, folder: _Directory, documents: Documents, *, memory: int | None = None
    ) -> Infinigram:
        """Add documents to a saved index, under its write lock.

        Args:
            folder: The directory of the saved index.
            documents: A text, an iterable of texts or `Document`s, or a mapping of name to text.
            memory: The maximum bytes used to build one shard. The default is half of physical
                memory.

        Returns:
            The extended index.
        """
        cls.open(
            folder, verify=False
        )  # raises before `open_locked_writer` can create the directory
        with storage.open_locked_writer(Path(folder)) as writer:
            return cls.open(folder)._add_and_commit(writer, documents, memory)

    @classmethod
    def update(cls, folder: _Directory, change: Callable[[Infinigram], Infinigram]) -> Infinigram:
        """Replace a saved index, under its write lock.

        Args:
            folder: The directory of the saved index.
            change: A function from the current index to its replacement.

        Returns:
            The replacement.
        """
        cls.open(
            folder, verify=False
        )  # raises before `open_locked_writer` can create the directory
        with storage.open_locked_writer(Path(folder)) as writer:
            changed = change(cls.open(folder))
            writer.commit_index(changed._corpus, changed._predictor)
        return changed

    def save(self, folder: _Directory) -> None:
        """Write the index, atomically replacing any existing one.

        Args:
            folder: The output directory. Unrelated files in it are preserved.
        """
        with storage.open_locked_writer(Path(folder)) as writer:
            writer.commit_index(self._corpus, self._predictor)

    def to_bytes(self) -> bytes:
        """Return the index and its settings as one blob for `from_bytes`."""
        return storage.serialize_index(self._corpus, self._predictor)

    def add(self, documents: Documents, *, memory: int | None = None) -> Infinigram:
        """Add documents in memory. Only they and any smaller shards are sorted.

        Args:
            documents: A text, an iterable of texts or `Document`s, or a mapping of name to text.
            memory: The maximum bytes used to build one shard. The default is half of physical
                memory.

        Returns:
            A new index. This one is unchanged.
        """
        corpus = self._corpus.copy_with_documents(
            iter_named_documents(documents), memory, lambda shard: shard
        )
        return Infinigram(corpus, self._predictor)

    def _add_and_commit(
        self, writer: storage.IndexWriter, documents: Documents, memory: int | None
    ) -> Infinigram:
        corpus = self._corpus.copy_with_documents(
            iter_named_documents(documents), memory, writer.write_and_map_shard
        )
        writer.commit_index(corpus, self._predictor)
        return Infinigram(corpus, self._predictor)

    @property
    def normal_form(self) -> NormalForm | None:
        """The normal form of documents and queries, if any."""
        return self._corpus.normal_form

    @property
    def augmentation(self) -> Augmentation | None:
        """The augmentation applied to each document, if any."""
        return self._corpus.augmentation

    @property
    def smoothing(self) -> Smoothing:
        """The smoothing method used for prediction."""
        return self._predictor.smoothing

    @property
    def shard_sizes(self) -> list[int]:
        """The size of each shard in bytes, in memory or on disk."""
        return [len(shard.data) for shard in self._corpus.indexes[-1].shards]

    def with_variants(self) -> Infinigram:
        """Return a view in which the variants are documents, numbered after the originals."""
        corpus = Corpus(self._corpus.indexes[-1], normal_form=self.normal_form)
        return Infinigram(corpus, self._predictor)

    def with_smoothing(self, smoothing: Smoothing) -> Infinigram:
        """Change the smoothing method.

        Args:
            smoothing: A `KneserNey`, `WittenBell` or `AddK`.

        Returns:
            A view that shares this index.
        """
        return Infinigram(self._corpus, replace(self._predictor, smoothing=smoothing))

    def with_cache(self, enabled: bool = True) -> Infinigram:
        """Interpolate predictions with the context's own n-gram counts.

        Args:
            enabled: Whether to use the cache.

        Returns:
            A view that shares this index.
        """
        return Infinigram(self._corpus, replace(self._predictor, is_cache_enabled=enabled))

    def tuned(self, held_out: Documents) -> Infinigram:
        """Fit the smoothing and cache parameters.

        Args:
            held_out: Text that is not in the corpus.

        Returns:
            A view that shares this index.

        Raises:
            InfinigramError: `held_out` is empty or over 2 MB.
        """
        texts = [(self._index, self.normalise(text)) for _, text in iter_named_documents(held_out)]
        return Infinigram(self._corpus, self._predictor.fit_smoothing_and_cache(texts))

    @override
    def predict(self, context: Text) -> Floats:
        denormaliser, indexes = self._corpus.denormaliser, self._corpus.indexes
        if denormaliser is None:
            return self._predictor.predict_next_byte(indexes, to_bytes(context))
        window = to_bytes(context)[-CONTEXT_WINDOW:]
        return denormaliser.denormalise_probabilities(
            self._predictor.predict_next_byte(indexes, self.normalise(window)), window
        )

    @override
    def match_length(self, context: Text) -> int:
        return self._corpus.indexes[-1].count_next_bytes(self.normalise(context))[1]

    @override
    def logprobs(self, text: Text, context: Text = b"") -> Floats:
        if self.normal_form:
            return super().logprobs(text, context)
        prefix = to_bytes(context)
        data = prefix + to_bytes(text)
        return np.log(
            self._predictor.compute_byte_probabilities(self._corpus.indexes, data, len(prefix))
        )

    def __reduce__(self) -> tuple[object, ...]:
        # Shard descriptors hold memory addresses, so a copy must be rebuilt from bytes.
        return Infinigram.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<Infinigram of {len(self):,} documents, {self.size:,} bytes>"
