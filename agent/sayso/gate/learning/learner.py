"""The learning components of one agent: evaluator, guard manager and background scheduler."""

import threading
from collections.abc import Sequence
from pathlib import Path

from sayso.gate._storage.labels import ChangeCounters, get_change_counters
from sayso.gate._storage.store import Store
from sayso.gate.config import AgentConfig
from sayso.gate.learning._evaluator import LiveEvaluator
from sayso.gate.learning._judge_runner import JudgeLike, JudgeRunner, load_judge
from sayso.gate.learning._scheduler import BackgroundScheduler
from sayso.gate.learning.manager import GuardManager
from sayso.guard.conversation import Call, Case, Example, Message
from sayso.guard.events import GuardEvent
from sayso.guard.guard import Guard
from sayso.guard.scorer import Scorer
from sayso.guard.signals import Signal


class Learner:
    """Evaluates an agent's calls with its stored guard, and learns from the decisions on them.

    Args:
        store: Holds the guards and the labels.
        config: The agent's configuration.
        guard: A fitted guard or its directory. It is installed unless it was installed before.
        signals: Additional evidence to read for each call.
        judge: The judge, or a value that `Gate` accepts for one.
        learn: Whether `schedule_learning` runs rounds in a background thread.

    Attributes:
        evaluator: Gives the verdicts on live calls.
        loop: Installs, pins and rolls back guards.
        server_idle: A server clears this while requests are queued, which delays background work.
    """

    def __init__(
        self,
        store: Store,
        config: AgentConfig,
        *,
        guard: Guard | str | Path | None = None,
        signals: Sequence[Signal] = (),
        judge: JudgeLike | None = None,
        learn: bool = True,
    ) -> None:
        runner = None if judge is None else JudgeRunner(load_judge(judge), store, config.agent)
        self.loop = GuardManager(store, config.agent)
        self.loop.judge = runner
        self.evaluator = LiveEvaluator(self.loop.repository, signals, runner)
        self.server_idle = threading.Event()
        self.server_idle.set()
        self._is_enabled = learn
        self._scheduler = BackgroundScheduler(self._learn_if_labels_changed, self.server_idle)
        self._learned_counts: tuple[int, int] | None = None
        if guard is not None:
            store.register_config(config)
            guard = Guard.open(guard) if isinstance(guard, str | Path) else guard
            self.loop.install(guard, once=True)

    def learn(self) -> list[GuardEvent]:
        """Run a learning round now, and return the changes that it made."""
        return self.loop.learn()

    def schedule_learning(self) -> None:
        """Request a background round if labels have changed, without waiting for it."""
        if self._is_enabled:
            self._scheduler.request_run()

    def wait_for_learning(self) -> None:
        """Wait until the requested background round has finished."""
        self._scheduler.join()

    def warm_up(self) -> None:
        """Import the modules that a refit needs, which blocks other threads for about a second."""
        if self._is_enabled:
            case = Case(Call("", "tool", {}), (Message("assistant", ""),))
            Scorer.fit([Example(case, i < 2, str(i), str(i)) for i in range(4)]).score(case)

    def seed_spot_checks(self, seed: int) -> None:
        """Make the spot-check draws reproducible, for a simulation.

        Args:
            seed: The seed of the random number generator.
        """
        self.evaluator.seed_spot_checks(seed)

    def close(self) -> None:
        """Finish the requested background round, and stop the background thread."""
        self._scheduler.close()

    def _learn_if_labels_changed(self) -> None:
        with self.loop.store.read() as db:
            counters = get_change_counters(db, self.loop.agent)
        counts = counters.label_count, counters.removal_count
        if counters != ChangeCounters() and counts != self._learned_counts:
            self.loop.learn(wait=0)
            self._learned_counts = counts
