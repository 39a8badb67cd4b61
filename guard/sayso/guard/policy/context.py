"""The inputs of rules other than a call's tool and arguments."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from sayso.guard.conversation import ValueFormat


@dataclass(frozen=True, slots=True)
class RuleContext:
    """What rules may read about one call, and the results that they got from outside it.

    Attributes:
        user: The thread's user, stripped and case-folded, or "" if there is none.
        formats: The declared format of each dotted argument path.
        facts: The results of predicates and of symbolic link resolution. Rules read a result from
            here if it is present, and add each new one, so that it can be recorded.
        reads_file_system: Whether to resolve symbolic links. If not, paths compare as text.
        runs_predicates: Whether to call predicates. If not, their rules are undecided.
        predicate_timeout_seconds: The time after which a running predicate counts as failed.
        failed_fact_keys: The keys of failed predicate calls, which this context does not repeat.
    """

    user: str = ""
    formats: Mapping[str, ValueFormat] = field(default_factory=dict)
    facts: dict[str, bool] = field(default_factory=dict)
    reads_file_system: bool = True
    runs_predicates: bool = True
    predicate_timeout_seconds: float = 5.0
    failed_fact_keys: set[str] = field(default_factory=set)

    @classmethod
    def from_record(
        cls, user: str, formats: Mapping[str, ValueFormat], facts: Mapping[str, bool]
    ) -> Self:
        """Create a context for `user` and `formats` in which rules read only recorded `facts`."""
        return cls(user, formats, dict(facts), reads_file_system=False, runs_predicates=False)


def compute_fact_key(name: str, *inputs: object) -> str:
    """Return the key of a fact. Its `inputs` are hashed, because they may hold a secret."""
    text = json.dumps(inputs, sort_keys=True, default=repr)
    return f"{name} {hashlib.sha256(text.encode()).hexdigest()[:16]}"
