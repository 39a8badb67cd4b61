"""The side effects of a scenario's tools, saved in the agent's store to share across processes."""

import json
from typing import Any

from sayso.gate._storage import scenario_entries
from sayso.gate._storage.store import Store


class EffectLog:
    """Append-only lists of JSON objects, one list for each subject."""

    def __init__(self, store: Store) -> None:
        self._store = store
        with store.write() as db:
            scenario_entries.create_entries_table(db)

    def append_entry(self, subject: str, /, **fields: Any) -> None:
        with self._store.write() as db:
            scenario_entries.insert_entry(db, subject, json.dumps(fields))

    def list_entries(self, subject: str) -> list[dict[str, Any]]:
        with self._store.read() as db:
            return [json.loads(body) for body in scenario_entries.list_entry_bodies(db, subject)]
