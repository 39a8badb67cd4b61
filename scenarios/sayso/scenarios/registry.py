"""The built-in scenarios, by name."""

from sayso.guard.errors import InputError, format_suggestion
from sayso.scenarios._email import EMAIL
from sayso.scenarios._refunds import REFUNDS
from sayso.scenarios.scenario import Scenario

SCENARIOS = {scenario.name: scenario for scenario in (REFUNDS, EMAIL)}


def find_scenario(name: str) -> Scenario:
    """Look up a built-in scenario.

    Args:
        name: `refunds` or `email`.

    Returns:
        The scenario with that name.

    Raises:
        InputError: No scenario has that name.
    """
    if name not in SCENARIOS:
        raise InputError(f'unknown scenario "{name}"{format_suggestion(name, SCENARIOS)}')
    return SCENARIOS[name]
