"""Normal forms: projections that need no corpus, and so can also apply to an index."""

from dataclasses import dataclass
from typing import Literal, overload, override

from sayso.lm._arguments import to_bytes
from sayso.lm.errors import InfinigramError
from sayso.lm.projections._text_steps import NORMALISATION_STEPS, apply_text_steps
from sayso.lm.projections.base import Projection, QueryableCorpus
from sayso.lm.types import Text


@dataclass(frozen=True)
class NormalForm(Projection):
    """A sequence of normalisation steps. `a >> b` of two normal forms is a normal form.

    Attributes:
        steps: Step names in order: lowercase, casefold, whitespace, nfc, nfd, nfkc or nfkd.
    """

    steps: tuple[str, ...]

    def __post_init__(self) -> None:
        for step in self.steps:
            if step not in NORMALISATION_STEPS:
                raise InfinigramError(
                    f"unknown normal form {step!r}: use {', '.join(NORMALISATION_STEPS)}"
                )

    def normalise(self, text: Text) -> bytes:
        """Apply the steps.

        Args:
            text: The text to normalise.

        Returns:
            The normalised bytes. Bytes that are not valid UTF-8 are unchanged.
        """
        return apply_text_steps(to_bytes(text), map(NORMALISATION_STEPS.__getitem__, self.steps))

    @override
    def project(self, context: bytes, corpus: QueryableCorpus) -> bytes:
        return self.normalise(context)

    @overload
    def __rshift__(self, other: NormalForm) -> NormalForm: ...
    @overload
    def __rshift__(self, other: Projection) -> Projection: ...
    def __rshift__(self, other: Projection) -> Projection:
        if isinstance(other, NormalForm):
            return NormalForm(self.steps + other.steps)
        return super().__rshift__(other)


def Lowercase() -> NormalForm:
    """Return the normal form that converts to lower case."""
    return NormalForm(("lowercase",))


def CaseFold() -> NormalForm:
    """Return Unicode case folding, which also maps `ß` to `ss` and unifies Greek sigmas."""
    return NormalForm(("casefold",))


def Whitespace() -> NormalForm:
    """Return the normal form that replaces each run of whitespace with one space."""
    return NormalForm(("whitespace",))


def Unicode(form: Literal["NFC", "NFD", "NFKC", "NFKD"] = "NFC") -> NormalForm:
    """Create a Unicode normal form.

    Args:
        form: The name of the Unicode normalisation form.

    Returns:
        The normal form.

    Raises:
        InfinigramError: `form` is unknown.
    """
    return NormalForm((form.lower(),))


# Ignores case, spacing and Unicode form. Case folding can decompose characters, so NFKC follows it.
LOOSE = Unicode("NFKD") >> CaseFold() >> Unicode("NFKC") >> Whitespace()
