"""The record of calls that people have decided many times with exactly the same arguments."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from sayso.guard._verification.checks import format_call_values
from sayso.guard._verification.counts import compute_digests
from sayso.guard.conversation import Case, Example

_MIN_APPROVALS = 16
"""The fewest approvals without a rejection whose rate exceeds the default act threshold."""


@dataclass(frozen=True, slots=True)
class ApprovalRateTable:
    """The approval rate by digest of a call, under Jeffreys' prior.

    The approvals of the most frequent self-reviewing user count only in that user's threads.
    """

    rates: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        examples_by_call = defaultdict[str, list[Example]](list)
        for example in examples:
            examples_by_call[format_call_values(example.case.call)].append(example)
        rates = {}
        for call, members in examples_by_call.items():
            approvals = [example for example in members if example.allowed]
            rejected_weight = sum(example.weight for example in members if not example.allowed)
            users = Counter(example.case.user for example in approvals if example.is_self_reviewed)
            user, user_count = max(users.items(), key=lambda item: item[1], default=("", 0))
            for key, count in (call, len(approvals) - user_count), (call + user, len(approvals)):
                if count >= _MIN_APPROVALS:
                    rates[_format_digest(key)] = (count + 0.5) / (count + rejected_weight + 1)
        return cls(rates)

    def get_approval_rate(self, case: Case) -> float:
        """Return 0 unless the call of `case` was approved at least `_MIN_APPROVALS` times."""
        call = format_call_values(case.call) if self.rates else ""
        return max(self.rates.get(_format_digest(key), 0.0) for key in (call, call + case.user))


def _format_digest(text: str) -> str:
    return f"{compute_digests([text])[0]:016x}"
