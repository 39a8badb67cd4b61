"""The demo's store and agent. Other commands load the agent as `sayso.scenarios.demo:agent`."""

import os
from pathlib import Path

from sayso.agent.agent import Agent
from sayso.gate._storage.scenario_entries import has_only_scenario_data
from sayso.gate._storage.store import Store
from sayso.guard.errors import InputError
from sayso.scenarios._effect_log import EffectLog
from sayso.scenarios._refunds import REFUNDS
from sayso.scenarios._simulated_model import MODEL_NAME

APP_REFERENCE = f"{__name__}:agent"
STORE_VARIABLE = "SAYSO_DEMO_STORE"
DEFAULT_STORE_PATH = "sayso-demo.db"

_DEMO_MARKER = "made by the demo"
_STORE_IN_USE_MESSAGE = "{} holds data that the demo may not replace; pass another --store"


def agent() -> Agent:
    """Create the demo's agent on the existing store in `SAYSO_DEMO_STORE` or `sayso-demo.db`."""
    location = os.environ.get(STORE_VARIABLE) or DEFAULT_STORE_PATH
    if "://" not in location and not Path(location).expanduser().exists():
        raise InputError(f"{location} does not exist; run `sayso demo`, or set {STORE_VARIABLE}")
    return create_demo_agent(Store(location, create=False))


def create_demo_agent(store: Store, *, learn: bool = True) -> Agent:
    """Create the refunds agent with its simulated judge.

    Args:
        store: The demo's store.
        learn: Whether the agent refits its guard in the background.

    Returns:
        The agent.
    """
    return REFUNDS.agent(store, judge=REFUNDS.create_judge(), learn=learn)


def create_demo_store(location: str) -> Store:
    """Create an empty store for the demo.

    Args:
        location: A file path or a database URL. An existing file is replaced only if the demo
            created it and no other agent has used it.

    Returns:
        The open store.

    Raises:
        InputError: `location` holds other data.
    """
    if "://" not in location and (path := Path(location).expanduser().resolve()).exists():
        if not has_only_scenario_data(path, _DEMO_MARKER, REFUNDS.name, MODEL_NAME):
            raise InputError(_STORE_IN_USE_MESSAGE.format(location))
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    store = Store(location)
    if store.list_configs():
        store.close()
        raise InputError(_STORE_IN_USE_MESSAGE.format(store.name))
    EffectLog(store).append_entry(_DEMO_MARKER)
    return store
