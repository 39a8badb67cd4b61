"""The documents of an infinigram: their shards, variants and original text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sayso.lm._arguments import to_bytes
from sayso.lm._corpus.denormalisation import Denormaliser
from sayso.lm._corpus.offset_map import OffsetMap
from sayso.lm._index.index import Index
from sayso.lm._index.shard import Shard
from sayso.lm.projections.augmentations import Augmentation
from sayso.lm.projections.normal_forms import NormalForm
from sayso.lm.types import Text

_ALWAYS_MERGE_COST = 1 << 20  # shards with a build cost up to this are always merged
_OFFSET_CACHE_MIN_BYTES = 1 << 16
_SAMPLE_BYTES = 1 << 18


@dataclass(frozen=True)
class Corpus:
    originals: Index = field(default_factory=lambda: Index(()))
    variants: tuple[Shard, ...] = ()
    normal_form: NormalForm | None = None
    augmentation: Augmentation | None = None
    _offset_maps: dict[int, OffsetMap] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def indexes(self) -> tuple[Index, ...]:
        """The index of the originals, then, if there are variants, the index of both."""
        if not self.variants:
            return (self.originals,)
        return self.originals, Index(self.originals.shards + self.variants)

    @cached_property
    def denormaliser(self) -> Denormaliser | None:
        if self.normal_form is None:
            return None
        count = len(self.originals)
        numbers = range(0, count, count // 64 + 1)
        sample = b"\n".join(
            self.get_original_text(n)[: _SAMPLE_BYTES // len(numbers)] for n in numbers
        )
        return Denormaliser(self.normal_form, sample)

    def normalise(self, text: Text) -> bytes:
        return self.normal_form.normalise(text) if self.normal_form else to_bytes(text)

    def get_document_name(self, document: int) -> str:
        shard, number = self.originals.locate_document(document)
        return shard.get_document_name(number) or f"document {document}"

    def get_original_text(self, document: int) -> memoryview:
        shard, number = self.originals.locate_document(document)
        return shard.get_original_text(number)

    def get_original_span(self, document: int, start: int, end: int) -> tuple[int, int]:
        """Map a span of the indexed text of `document` to its original text."""
        text = self.get_original_text(document)
        offset_map = OffsetMap(text, self.normal_form)
        if len(text) > _OFFSET_CACHE_MIN_BYTES:
            offset_map = self._offset_maps.setdefault(document, offset_map)
        return offset_map.map_span_to_original(start, end)

    def copy_with_documents(
        self,
        documents: Iterable[tuple[str, bytes]],
        memory_limit: int | None,
        store_shard: Callable[[Shard], Shard],
    ) -> Corpus:
        """Return a corpus with `documents` added. `store_shard` may move a new shard to disk."""
        from sayso.lm._index import builder

        memory_cap = builder.resolve_memory_cap(memory_limit)
        normalise = self.normal_form.normalise if self.normal_form else None

        def build_shards(stream: Iterable[tuple[str, bytes]]) -> list[Shard]:
            return list(map(store_shard, builder.build_shards(stream, normalise, memory_cap)))

        def merge_shards(old_shards: Sequence[Shard], new_shards: list[Shard]) -> tuple[Shard, ...]:
            # Merge as in a binary counter, so that n additions leave O(log n) shards.
            split, total = len(old_shards), sum(map(builder.estimate_shard_memory, new_shards))
            while new_shards and split:
                cost = builder.estimate_shard_memory(old_shards[split - 1])
                if cost > max(total, _ALWAYS_MERGE_COST) or cost + total > memory_cap:
                    break
                split, total = split - 1, total + cost
            if split < len(old_shards):
                new_shards = build_shards(_iter_shard_documents([*old_shards[split:], *new_shards]))
            return (*old_shards[:split], *new_shards)

        added_shards = build_shards(documents)
        variants = self._iter_variants(_iter_shard_documents(added_shards))
        variant_shards = build_shards(variants) if self.augmentation else []
        originals = Index(merge_shards(self.originals.shards, added_shards))
        return replace(
            self, originals=originals, variants=merge_shards(self.variants, variant_shards)
        )

    def _iter_variants(self, documents: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        assert self.augmentation
        for name, text in documents:
            distinct = {self.normalise(text): text}
            for variant in self.augmentation.variants(text):
                if distinct.setdefault(self.normalise(variant), variant) is variant:
                    yield name, variant


def _iter_shard_documents(shards: Iterable[Shard]) -> Iterator[tuple[str, bytes]]:
    for shard in shards:
        for number in range(len(shard)):
            yield shard.get_document_name(number), bytes(shard.get_original_text(number))
