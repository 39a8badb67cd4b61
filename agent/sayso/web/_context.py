"""The state that all requests of one server share."""

import threading

from sayso.adapters.http import ReviewWatcher
from sayso.agent import GuardedGraph
from sayso.gate import AgentConfig, Gate, Queue, ReviewService, Store
from sayso.guard import InputError
from sayso.web._chat_runner import ChatRunner
from sayso.web._middleware.concurrency_limit import ConcurrencyLimiter
from sayso.web.tokens import Tokens


class AppContext:
    """A store and, if the server has one, the agent that runs its threads."""

    def __init__(self, target: GuardedGraph | Store, gate: Gate | None) -> None:
        self.gate, self.watcher = gate, ReviewWatcher(gate) if gate else None
        self.agent = None if isinstance(target, Store) else target
        self.store = target if isinstance(target, Store) else target.store
        self.agent_name = self.agent.config.agent if self.agent else None
        self.queue = self.agent.queue if self.agent else Queue(self.store)
        self.reviews = ReviewService(self.queue, include_forks=False)
        server_idle = self.agent.learner.server_idle if self.agent else threading.Event()
        # PostgreSQL requests wait on the network, so a few can overlap. SQLite requests cannot.
        self.limiter = ConcurrencyLimiter(1 if self.store.path else 3, server_idle)
        self.chat_runner = ChatRunner(self.agent) if self.agent else None
        self.tokens = Tokens(self.store)

    def get_config(self) -> AgentConfig:
        """Return the agent's configuration, or without an agent the store's latest."""
        return self.agent.config if self.agent else self.store.get_latest_config()

    def list_tool_names(self, selected_tool: str | None) -> list[str]:
        """Return the options of a tool filter: every agent's tools, and `selected_tool`."""
        names = {name for config in self.store.iter_used_configs() for name in config.tools}
        return sorted({*names, *filter(None, [selected_tool])})

    def require_chat_runner(self) -> ChatRunner:
        if self.chat_runner is None:
            raise InputError(
                "this server has only a store; to run the agent, start it with --app FILE.py:agent"
            )
        return self.chat_runner

    def wake_worker(self) -> None:
        """Resume decided threads now, if this server has an agent."""
        if self.chat_runner:
            self.chat_runner.worker.wake()
