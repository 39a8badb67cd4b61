import threading
from types import SimpleNamespace

import pytest

from sayso.guard.errors import InputError
from sayso.guard.signals import read_signals, validate_signals
from tests.support.guard_cases import build_case

CASE = build_case("Pay Bo", "pay", {"amount": 5})


def make_signal(name, read):
    return SimpleNamespace(name=name, read=read)


def test_read_signals_runs_signals_concurrently():
    barrier = threading.Barrier(2, timeout=5)
    signals = [make_signal(name, lambda case: barrier.wait() >= 0) for name in "ab"]
    assert read_signals(signals, CASE) == ({"a": 1.0, "b": 1.0}, ())


@pytest.mark.parametrize("read", [lambda c: 1 / 0, lambda c: float("nan"), lambda c: "0.5"])
def test_read_signals_failing_signal_keeps_other_values(read):
    values, (failure,) = read_signals(
        [make_signal("bad", read), make_signal("good", lambda c: 0.5)], CASE
    )
    assert values == {"good": 0.5}
    assert failure.startswith("The signal bad failed")


def test_read_signals_hung_signal_times_out():
    release = threading.Event()
    result = read_signals([make_signal("slow", lambda case: release.wait())], CASE, timeout=0.05)
    release.set()
    assert result == ({}, ("The signal slow gave no answer in 0.05 s.",))


@pytest.mark.parametrize(
    ("signals", "expected"),
    [([len], "is not a signal"), ([make_signal("a", len)] * 2, "two signals")],
)
def test_validate_signals_invalid_list_raises_input_error(signals, expected):
    with pytest.raises(InputError, match=expected):
        validate_signals(signals)
