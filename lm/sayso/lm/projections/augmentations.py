"""Augmentations: variants of each document, indexed as additional documents."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import override

import Stemmer

from sayso.lm._arguments import to_bytes
from sayso.lm.errors import InfinigramError
from sayso.lm.projections._text_steps import NORMALISATION_STEPS, apply_text_steps
from sayso.lm.projections.base import Projection, QueryableCorpus
from sayso.lm.types import Text

_WORD = re.compile(r"[^\W\d_]+")
_REWRITERS_BY_KIND: dict[str, list[Callable[[str], str]]] = {
    "case": [str.lower, str.upper, str.title],
    "whitespace": [NORMALISATION_STEPS["whitespace"]],
    "unicode": [NORMALISATION_STEPS[form] for form in ("nfc", "nfd", "nfkc", "nfkd")],
}


@dataclass(frozen=True)
class Augmentation:
    """A set of variant kinds. `a + b` is their union.

    Attributes:
        kinds: Any of case, whitespace, unicode, stem and stem:LANGUAGE.
    """

    kinds: tuple[str, ...]

    def __post_init__(self) -> None:
        for kind in self.kinds:
            _get_rewriters(kind)

    def __add__(self, other: Augmentation) -> Augmentation:
        return Augmentation(tuple(sorted({*self.kinds, *other.kinds})))

    def variants(self, text: Text) -> list[bytes]:
        """Generate the variants of a text.

        Args:
            text: The original text.

        Returns:
            The distinct variants that differ from `text`.
        """
        data = to_bytes(text)
        rewritten = (
            apply_text_steps(data, [step]) for kind in self.kinds for step in _get_rewriters(kind)
        )
        return [variant for variant in dict.fromkeys(rewritten) if variant != data]


def CaseVariants() -> Augmentation:
    """Return the augmentation that adds lower, upper and title case."""
    return Augmentation(("case",))


def WhitespaceVariants() -> Augmentation:
    """Return the augmentation that replaces each run of whitespace with one space."""
    return Augmentation(("whitespace",))


def UnicodeVariants() -> Augmentation:
    """Return the augmentation that adds NFC, NFD, NFKC and NFKD."""
    return Augmentation(("unicode",))


def StemVariants(language: str = "english") -> Augmentation:
    """Create the augmentation that replaces each word with its lower-case stem.

    Args:
        language: The name of a Snowball stemmer.

    Returns:
        The augmentation.

    Raises:
        InfinigramError: `language` has no stemmer.
    """
    return Augmentation((f"stem:{language}",))


@dataclass(frozen=True)
class Stem(Projection):
    """Replaces each word with its stem, for lookup among `StemVariants`.

    Attributes:
        language: The name of a Snowball stemmer.
    """

    language: str = "english"

    def __post_init__(self) -> None:
        StemVariants(self.language)  # raises if `language` has no stemmer

    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        return apply_text_steps(context, _get_rewriters(f"stem:{self.language}"))


def _get_rewriters(kind: str) -> list[Callable[[str], str]]:
    if kind in _REWRITERS_BY_KIND:
        return _REWRITERS_BY_KIND[kind]
    name, _, language = kind.partition(":")
    if name != "stem":
        raise InfinigramError(
            f"unknown augmentation {kind!r}: use {', '.join(_REWRITERS_BY_KIND)}, "
            "stem or stem:LANGUAGE"
        )
    try:
        stem = cache(Stemmer.Stemmer(language or "english").stemWord)
    except KeyError, UnicodeError:
        languages = ", ".join(Stemmer.algorithms())
        raise InfinigramError(f"no stemmer for {language!r}: use {languages}") from None
    return [lambda text: _WORD.sub(lambda word: stem(word[0].lower()), text)]
