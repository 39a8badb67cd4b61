"""The events of a run, which `Agent.stream` yields."""

from sayso.gate.events import Answered, Event, Judged, Token, Turn

__all__ = ["Answered", "Event", "Judged", "Token", "Turn"]
