"""Interprets stored guard events and certificates."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import ValidationError

from sayso.gate._storage.guards import GuardEventRow
from sayso.guard.certificate import Certificate
from sayso.guard.events import JUDGE_GUARD_NAME, WITHDRAWAL_PREFIX

_ACTIVATING_KINDS = ("adopted", "certified", "installed", "restored")


class Withdrawal(NamedTuple):
    """A guard's latest withdrawal. `reason` is None if it has been certified again since."""

    last_sample_id: int = 0
    reason: str | None = None


def try_parse_certificate(body: str | None) -> Certificate | None:
    """Return None if `body` is empty or cannot be parsed."""
    try:
        return Certificate.model_validate_json(body) if body else None
    except ValidationError:
        return None


def get_latest_withdrawal(events: Sequence[GuardEventRow], version: str) -> Withdrawal:
    withdrawal = Withdrawal()
    for event in events:
        if event.guard == version and event.kind == "withdrawn":
            withdrawal = Withdrawal(event.after, event.says.removeprefix(WITHDRAWAL_PREFIX))
        elif event.guard == version and event.kind == "certified":
            withdrawal = Withdrawal(withdrawal.last_sample_id)
    return withdrawal


def find_previous_version(
    events: Sequence[GuardEventRow], active_version: str | None
) -> str | None:
    """Return the most recently activated guard other than `active_version`."""
    events = [event for event in events if event.guard != JUDGE_GUARD_NAME]
    # The first guard is activated by its `fitted` event.
    activations = [e for e in events if e.kind in _ACTIVATING_KINDS or e is events[0]]
    return next((e.guard for e in reversed(activations) if e.guard != active_version), None)


def was_installed(
    events: Sequence[GuardEventRow], version: str, certificate: Certificate | None
) -> bool:
    """Whether guard `version` was ever installed with the scopes of `certificate`."""
    installs = (e for e in events if e.kind == "installed" and e.guard == version)
    certificates = (try_parse_certificate(event.certificate) for event in installs)
    return any((c and c.scopes) == (certificate and certificate.scopes) for c in certificates)
