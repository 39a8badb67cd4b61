"""The status of an agent's guard."""

from sayso.gate.learning.status import status

__all__ = ["status"]
