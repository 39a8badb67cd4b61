"""The ledger of what earlier calls used. A store and `MemoryLedger` both implement it."""

import hashlib
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

type EntryKind = Literal["limit", "fingerprint", "volume"]


class Entry(NamedTuple):
    """What `call` added to the counter `key` at time `at`. A limit reads it until `expires_at`."""

    key: str
    kind: EntryKind
    call: str
    thread: str
    at: float
    amount: float = 1.0
    expires_at: float | None = None


class Ledger(Protocol):
    def get_total(self, key: str, since: float) -> float:
        """Return the sum of the amounts of `key` that were added after `since`."""

    def find_latest_entry(self, key: str, thread: str | None) -> Entry | None:
        """Return the latest entry of `key` in `thread`, or in any thread if that is None."""


class MemoryLedger:
    """A ledger for simulation and for recorded history. Add entries in order of time."""

    def __init__(self) -> None:
        self._times = defaultdict[str, list[float]](list)
        # Exact, so that a large amount does not absorb the small ones after it.
        self._prefix_sums = defaultdict[str, list[Fraction]](lambda: [Fraction()])
        self._latest_entries = dict[tuple[str, str | None], Entry]()

    def add_entries(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            sums = self._prefix_sums[entry.key]
            sums.append(sums[-1] + Fraction(entry.amount))
            self._times[entry.key].append(entry.at)
            self._latest_entries[entry.key, None] = entry
            self._latest_entries[entry.key, entry.thread] = entry

    def get_total(self, key: str, since: float) -> float:
        sums = self._prefix_sums[key]
        return float(sums[-1] - sums[bisect_right(self._times[key], since)])

    def find_latest_entry(self, key: str, thread: str | None) -> Entry | None:
        return self._latest_entries.get((key, thread))


def compute_key(*parts: str | Sequence[str] | None) -> str:
    """Hash `parts`, so that a ledger holds no argument value and no username."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
