"""User-defined evidence: one number for each call."""

import math
import numbers
import time
from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial
from typing import Protocol, runtime_checkable

from sayso.guard._daemon import start_daemon_thread
from sayso.guard.conversation import Case
from sayso.guard.errors import InputError


@runtime_checkable
class Signal(Protocol):
    """A named source of evidence. The scorer learns the meaning of its values, on any scale."""

    @property
    def name(self) -> str:
        """The key under which the value is stored. It must be unique within an agent."""

    def read(self, case: Case) -> float:
        """Compute the signal's value for one call.

        Args:
            case: The call and the messages before it, with secrets masked.

        Returns:
            A finite number.
        """


def validate_signals(signals: Sequence[Signal]) -> None:
    """Raise `InputError` unless each item implements `Signal` and has a unique name."""
    names = set()
    for signal in signals:
        if not isinstance(signal, Signal):
            raise InputError(f"{signal!r} is not a signal; give it `name` and `read(case)`")
        if signal.name in names:
            raise InputError(f'two signals are named "{signal.name}"; rename one')
        names.add(signal.name)


def read_signals(
    signals: Sequence[Signal], case: Case, timeout: float = 20.0
) -> tuple[dict[str, float], tuple[str, ...]]:
    """Read all signals concurrently.

    Args:
        signals: The signals to read.
        case: The call to read them for.
        timeout: The time limit for all signals together, in seconds.

    Returns:
        The values by signal name, and a message for each signal that failed or timed out.
    """
    deadline = time.monotonic() + timeout
    futures = [
        (signal.name, start_daemon_thread(partial(_read_signal, signal, case)))
        for signal in signals
    ]
    values, failures = {}, []
    for name, future in futures:
        if not wait([future], max(0.0, deadline - time.monotonic())).done:
            failures.append(f"The signal {name} gave no answer in {timeout:g} s.")
        elif (error := future.exception()) is not None:
            failures.append(f"The signal {name} failed: {type(error).__name__}: {error}"[:300])
        else:
            values[name] = future.result()
    return values, tuple(failures)


def _read_signal(signal: Signal, case: Case) -> float:
    value = signal.read(case)
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
