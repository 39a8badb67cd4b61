"""Loads and saves one agent's guards and learning state."""

from collections.abc import Collection
from functools import lru_cache

from pydantic import ValidationError

import sayso.guard
from sayso.gate._storage.guards import (
    find_guard_row,
    insert_guard,
    list_guard_rows,
    list_learning_agents,
    read_learning_state_json,
    read_scorer,
)
from sayso.gate._storage.store import Store
from sayso.gate.config import AgentConfig
from sayso.gate.errors import NotFound, StoreDamaged, StoreError
from sayso.gate.learning._guard_events import try_parse_certificate
from sayso.guard._learning.state import LearningState


class GuardRepository:
    """The guards and the learning state of one agent.

    Args:
        store: The store that holds them.
        agent: The agent's name. The default is the agent that started most recently.
    """

    def __init__(self, store: Store, agent: str | None = None) -> None:
        self.store = store
        self.agent = store.get_latest_config().agent if agent is None else agent
        self._get_scorer = lru_cache(maxsize=3)(self._load_scorer)

    def get_config(self) -> AgentConfig:
        """Return the agent's latest configuration, under which all hosts learn."""
        return self.store.get_latest_config(self.agent)

    def get_tool_digests(self) -> dict[str, str]:
        """Return the digest of the latest definition of each tool that the agent has had."""
        configs = list(self.store.iter_used_configs(self.agent))
        specs = {name: spec for config in reversed(configs) for name, spec in config.tools.items()}
        return {name: spec.digest for name, spec in specs.items()}

    def list_agents(self) -> set[str]:
        """Return the names of all agents that have used the store."""
        with self.store.read() as db:
            agents = set(list_learning_agents(db))
        return agents | {config.agent for config in self.store.iter_used_configs()}

    def load_state(self) -> LearningState:
        """Load the learning state.

        Returns:
            The stored state, or a state with no guard if it is missing or cannot be parsed.

        Raises:
            StoreError: If a newer version of sayso wrote the state.
        """
        with self.store.read() as db:
            body = read_learning_state_json(db, self.agent)
        try:
            return LearningState.model_validate_json(body) if body else LearningState()
        except ValidationError as error:
            if any(item["loc"] == ("format",) for item in error.errors()):
                message = f"{self.store.name} holds the guard of a newer sayso; upgrade"
                raise StoreError(message) from None
            return LearningState(withdrawn="The stored state of the guard was found damaged.")

    def save_guard(self, guard: sayso.guard.Guard) -> str:
        """Store the scorer of `guard`, replacing a damaged copy, and return the guard's version."""
        version, content = guard.version, guard.scorer.to_bytes()
        is_damaged = bool(self.find_damaged_versions([version]))
        with self.store.write() as db:
            insert_guard(self.store, db, self.agent, version, content, overwrite=is_damaged)
        return version

    def load_guard(self, version: str) -> sayso.guard.Guard:
        """Load a stored guard.

        Args:
            version: The guard's version.

        Returns:
            The guard, with its latest certificate unless that was withdrawn.

        Raises:
            NotFound: If the agent has no guard with this version.
            StoreError: If the scorer does not match its digest.
        """
        with self.store.read() as db:
            row = find_guard_row(db, self.agent, version)
        if row is None:
            raise NotFound(f'there is no guard "{version}"; `sayso guard versions` lists them')
        scorer = self._get_scorer(version, row.digest)
        return sayso.guard.Guard(scorer, try_parse_certificate(row.certificate), version)

    def find_damaged_versions(self, versions: Collection[str] | None = None) -> set[str]:
        """Return which of `versions`, by default all stored ones, are missing or corrupt."""
        with self.store.read() as db:
            rows = {row.version: row for row in list_guard_rows(db, self.agent)}
            return {
                version
                for version in (rows if versions is None else versions)
                if (row := rows.get(version)) is None
                or not read_scorer(db, self.agent, version).is_intact
                or (row.certificate is not None and try_parse_certificate(row.certificate) is None)
            }

    def _load_scorer(self, version: str, _cache_key: str) -> sayso.guard.Scorer:
        # An erasure may have changed the digest since the caller read it as `_cache_key`.
        with self.store.read() as db:
            scorer = read_scorer(db, self.agent, version)
        if not scorer.is_intact:
            raise StoreDamaged(f"guard {version} is damaged: its scorer does not match its digest")
        return sayso.guard.Scorer.from_bytes(scorer.content)
