"""The result of a test, between certainly false and certainly true."""

from enum import IntEnum
from typing import NamedTuple


class Outcome(IntEnum):
    """The result of a test. A conjunction is the minimum, and a disjunction the maximum.

    An allow rule needs `PROVEN`. A restricting rule applies from `PRESUMED` (another spelling, or
    a value of the wrong type), and sends the call to a person if it is `UNDECIDED`.
    """

    FAILED = 0
    UNDECIDED = 1
    PRESUMED = 2
    PROVEN = 3


class Match(NamedTuple):
    """The outcomes of a test and of its negation, which in doubt are both above `FAILED`."""

    positive: Outcome
    negative: Outcome

    def remove_proof(self) -> Match:
        """Return outcomes with which no allow rule matches, and restricting rules still do."""
        return Match(min(self.positive, Outcome.PRESUMED), Outcome.PRESUMED)


EXACT = Match(Outcome.PROVEN, Outcome.FAILED)
EQUIVALENT = Match(Outcome.PRESUMED, Outcome.PRESUMED)
AMBIGUOUS = Match(Outcome.UNDECIDED, Outcome.PRESUMED)
DIFFERENT = Match(Outcome.FAILED, Outcome.PROVEN)
