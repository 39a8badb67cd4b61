"""The record of a change to an agent's guard."""

from typing import Literal, Self

from sayso.guard.base_model import FrozenModel
from sayso.guard.certificate import Certificate

WITHDRAWAL_PREFIX = "Certificate withdrawn. "
"""The text before the reason in the message of a `withdrawn` event."""
JUDGE_GUARD_NAME = "judge"
"""The `guard` of an event that concerns the judge's certificate."""


class GuardEvent(FrozenModel):
    """A change that a learning round or an operator made.

    Attributes:
        kind: The type of the change.
        guard: The version of the affected guard, or `JUDGE_GUARD_NAME`.
        says: A description of the change.
        certificate: The certificate that the guard received, if any.
        since: If a trial issued `certificate`, it used the samples with a higher id.
        predecessor: The guard whose certificate `certificate` extends, if any.
    """

    kind: Literal[
        "fitted", "adopted", "certified", "withdrawn", "installed", "restored", "pinned", "unpinned"
    ]
    guard: str
    says: str
    certificate: Certificate | None = None
    since: int | None = None
    predecessor: str | None = None

    @classmethod
    def from_withdrawal(cls, guard_version: str, reason: str) -> Self:
        """Create a `withdrawn` event.

        Args:
            guard_version: The guard that lost its certificate.
            reason: Why the certificate was withdrawn.

        Returns:
            The event.
        """
        return cls(kind="withdrawn", guard=guard_version, says=WITHDRAWAL_PREFIX + reason)
