"""Detect calls that have a property that no allowed call had."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from sayso.guard._features.extraction import EncodedCall
from sayso.guard._features.feature_set import NoveltyCheck
from sayso.guard._features.hashing import hash_string
from sayso.guard.conversation import Example

# A scope is exempt once this many example groups each had mostly unique patterns in it.
_MIN_GROUPS_FOR_EXEMPTION = 20
# These strings are hashed into stored scorers.
_TOOL_PATTERN, _EXEMPTION_PATTERN = "tool {}", "varies {}"
_PERSONAL_PATTERN = "{}\0only for {}"


@dataclass(frozen=True, slots=True)
class NoveltyDetector:
    """`known_keys` holds the hash of every pattern that an allowed call had.

    A pattern that only one self-reviewing user allowed is known in that user's threads alone.
    """

    known_keys: Collection[int]

    @classmethod
    def fit(cls, examples: Iterable[tuple[Example, EncodedCall]]) -> Self:
        patterns_by_group = defaultdict[str, set[str]](set)
        approvers = defaultdict[str, set[str | None]](set)  # None stands for any reviewer
        exemptible: list[tuple[Example, NoveltyCheck]] = []
        for example, call in examples:
            if example.allowed:
                patterns = {_TOOL_PATTERN.format(call.tool)}
                for check in call.novelty_checks:
                    patterns.update(check.patterns, check.implied_patterns)
                patterns_by_group[example.group] |= patterns
                for pattern in patterns:
                    approvers[pattern].add(_get_self_reviewer(example))
                exemptible += [(example, c) for c in call.novelty_checks if c.exemption_scope]
        group_counts = Counter(p for patterns in patterns_by_group.values() for p in patterns)
        unique_uses = defaultdict[str, dict[str, str | None]](dict)
        for example, check in exemptible:
            if _is_mostly_false([group_counts[pattern] > 1 for pattern in check.patterns]):
                unique_uses[check.exemption_scope][example.group] = _get_self_reviewer(example)
        for scope, users_by_group in unique_uses.items():
            if len(users_by_group) >= _MIN_GROUPS_FOR_EXEMPTION:
                approvers[_EXEMPTION_PATTERN.format(scope)] = set(users_by_group.values())
        keys = (
            pattern
            if None in users or len(users) > 1
            else _PERSONAL_PATTERN.format(pattern, *users)
            for pattern, users in approvers.items()
        )
        return cls(frozenset(map(hash_string, keys)))

    def is_known_tool(self, tool: str, user: str) -> bool:
        return self._is_known(_TOOL_PATTERN.format(tool), user)

    def list_novelties(self, call: EncodedCall, user: str) -> list[NoveltyCheck]:
        """Return the checks of `call` that no allowed call had, as seen in a thread of `user`."""
        return [
            check
            for check in call.novelty_checks
            if _is_mostly_false([self._is_known(pattern, user) for pattern in check.patterns])
            and not self._is_known(_EXEMPTION_PATTERN.format(check.exemption_scope), user)
        ]

    def _is_known(self, pattern: str, user: str) -> bool:
        return (
            hash_string(pattern) in self.known_keys
            or hash_string(_PERSONAL_PATTERN.format(pattern, user)) in self.known_keys
        )


def _get_self_reviewer(example: Example) -> str | None:
    return example.case.user if example.is_self_reviewed else None


def _is_mostly_false(flags: list[bool]) -> bool:
    return 2 * sum(flags) < len(flags)
