"""The system prompt of each reply. The guard reads it, and a graph's state does not contain it."""

from functools import lru_cache, partial

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from sayso.agent._messages.conversion import to_langchain_message
from sayso.agent._messages.replies import get_notes
from sayso.gate import Store
from sayso.gate._serialization import compute_digest
from sayso.gate._storage.event_log import read_steps
from sayso.gate.records import MessageRecord


def make_system_messages(prompt: SystemMessage | None) -> list[BaseMessage]:
    """Return a list of `prompt` with an id derived from its text, or an empty list for None."""
    if prompt is None:
        return []
    return [SystemMessage(prompt.text, id=f"system-{compute_digest(prompt.text)[:16]}")]


class SystemPromptCache:
    """Loads prompts from the event log, since another process may have called the model."""

    def __init__(self, store: Store) -> None:
        self._load_messages = lru_cache(128)(partial(_load_messages, store))

    def get_system_messages(self, thread: str, reply: AIMessage) -> list[BaseMessage]:
        """Return a list of the system prompt under which the model wrote `reply`, if it had one."""
        message_id = get_notes(reply).get("system")
        return self._load_messages(thread, message_id) if message_id else []


def _load_messages(store: Store, thread: str, message_id: str) -> list[BaseMessage]:
    with store.read() as db:
        steps = read_steps(db, thread, kind="message")
    for record in (step.record for step in steps):
        if isinstance(record, MessageRecord) and record.id == message_id:
            return [to_langchain_message(record)]
    return []
