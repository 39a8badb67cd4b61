"""The collector to which extractors add features, and functions that discretize numbers."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass

from sayso.guard._features.values import ArgumentValue

FeatureEntries = list[tuple[ArgumentValue | None, Sequence[str]]]


@dataclass(frozen=True, slots=True)
class NoveltyCheck:
    """A property of a call that is unfamiliar unless allowed calls had half of its `patterns`."""

    patterns: Sequence[str]
    message: str
    implied_patterns: Sequence[str] = ()  # also become familiar if the call is allowed
    exemption_scope: str = ""  # the check is skipped if patterns in this scope rarely repeat
    is_from_prose: bool = False  # the value comes from running text, which may be planted
    value: ArgumentValue | None = None  # set if a parser of its argument can supersede the check


class FeatureSet:
    """The features of one group. Each describes one `value`, or the whole call if that is None."""

    def __init__(self, tool: str) -> None:
        self.tool = tool
        self.indicators: FeatureEntries = []
        self.tokens: FeatureEntries = []
        self.interactions: FeatureEntries = []
        self.novelty_checks: list[NoveltyCheck] = []
        self.explanations: list[tuple[ArgumentValue | None, str]] = []

    def add_indicators(self, value: ArgumentValue | None, *names: str) -> None:
        """Add each binary feature twice: scoped to the value's kind, and to its argument."""
        scopes = (
            f"{value.kind}{value.is_embedded:d}" if value else "",
            self.get_feature_prefix(value),
        )
        self.indicators.append((value, [f"{scope} {name}" for scope in scopes for name in names]))

    def add_interactions(self, value: ArgumentValue | None, *names: str) -> None:
        """Add features to be crossed with the request's tokens, such as "first in a list"."""
        self.interactions.append((value, names))

    def add_tokens(
        self, value: ArgumentValue | None, tokens: Iterable[str], prefix: str = ""
    ) -> None:
        """Add bag-of-words features, which are scaled down relative to indicators."""
        self.tokens.append((value, [prefix + token for token in tokens]))

    def add_explanation(self, value: ArgumentValue | None, sentence: str) -> None:
        """Add a sentence that a reviewer sees if this group is among the top factors."""
        self.explanations.append((value, sentence))

    def get_feature_prefix(self, value: ArgumentValue | None) -> str:
        """Return the feature prefix that identifies the tool and the argument of `value`."""
        if value is None:
            return self.tool
        return f"{self.tool} {value.argument} {value.kind if value.is_embedded else ''}"


def compute_overlap_fraction(tokens: Collection[str], reference: Set[str]) -> float:
    """Return the fraction of `tokens` that are in `reference`."""
    return sum(token in reference for token in tokens) / len(tokens) if tokens else 0.0


def bucket_fraction(fraction: float) -> str:
    return "all" if fraction == 1 else "most" if fraction >= 0.6 else "some" if fraction else "none"


def bucket_overlap(tokens: Collection[str], reference: Set[str]) -> str:
    """Return whether "all", "most", "some" or "none" of `tokens` are in `reference`."""
    return bucket_fraction(compute_overlap_fraction(tokens, reference))


def bucket_count(count: float) -> int:
    """Return the base-2 bucket: 0 for 0, 1 for 1, 2 for 2 and 3, 3 for 4 to 7."""
    return int(abs(count)).bit_length()
