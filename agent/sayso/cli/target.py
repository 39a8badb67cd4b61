"""Opens the target of a command: the user's agent (`--app`), or only a store (`--store`)."""

import gc
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.guard import InputError

if TYPE_CHECKING:
    from sayso.agent import GuardedGraph
    from sayso.gate import Store

DEFAULT_STORE_PATH = "sayso.db"


@dataclass(frozen=True)
class Target:
    """`agent` is None without `--app`, and then no model or tool can run."""

    store: Store
    agent: GuardedGraph | None = None


def resolve_target_options(app: str | None, store: str | None) -> tuple[str | None, str | None]:
    """Return `(app, store)`, from the environment if both are unset. At most one is set."""
    if app and store:
        raise InputError("give --app or --store, not both: an agent has its own store")
    if app or store:
        return app, store
    app = os.environ.get("SAYSO_APP")
    return app, None if app else os.environ.get("SAYSO_STORE")


def open_target(app: str | None, store: str | None, *, create: bool = False) -> Target:
    """Load `app` or open `store`. A missing store is an error unless `create` is true."""
    app, store = resolve_target_options(app, store)
    if app:
        agent = load_agent(app)
        return Target(agent.store, agent)
    from sayso.gate import NotFound, Store

    _freeze_imported_objects()
    try:
        return Target(Store(store or DEFAULT_STORE_PATH, create=create))
    except NotFound as error:
        raise NotFound(f"{error}; name one with --store or --app") from None


def load_agent(reference: str) -> GuardedGraph:
    """Load the agent that `reference` names, or call the factory that it names."""
    from sayso.agent import GuardedGraph

    _freeze_imported_objects()
    value = import_object("--app", reference, default_name="agent")
    agent = value() if callable(value) else value
    if not isinstance(agent, GuardedGraph):
        raise InputError(f"--app: {reference} is a {type(agent).__name__}, not a sayso Agent")
    return agent


def import_object(flag: str, reference: str, *, default_name: str) -> object:
    """Import `file.py:name` or `package.module:name`. Error messages start with `flag`."""
    location, separator, name = reference.rpartition(":")
    if not separator or not name.isidentifier():
        location, name = reference, default_name
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise InputError(f"{flag}: there is no file {location}")
        sys.path.insert(0, str(Path(location).resolve().parent))
        spec = importlib.util.spec_from_file_location(f"sayso_{flag.lstrip('-')}", location)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        sys.path.insert(0, os.curdir)
        try:
            module = importlib.import_module(location)
        except ModuleNotFoundError as error:
            raise InputError(f"{flag}: {error}; write it as file.py:{default_name}") from None
    if name not in vars(module):
        raise InputError(f'{flag}: {location} defines no "{name}"')
    return vars(module)[name]


def _freeze_imported_objects() -> None:
    # Collecting the libraries' objects at exit takes much of a short command's run time. This is
    # called before user code runs, so the user's objects are still finalized.
    gc.freeze()
