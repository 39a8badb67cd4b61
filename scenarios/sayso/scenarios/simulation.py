"""Runs a scenario's tasks through an agent, with simulated reviews and guard training."""

from dataclasses import dataclass, field
from itertools import count

from sayso.agent.agent import Agent
from sayso.gate.events import Event, Judged, Turn
from sayso.guard import GuardEvent
from sayso.scenarios.scenario import Scenario
from sayso.scenarios.task import ScenarioTask

_TASKS_PER_LEARNING_ROUND = 10


@dataclass(frozen=True, slots=True)
class TaskResult:
    """A task, the last call that the agent proposed for it, and the resulting turn."""

    task: ScenarioTask
    call: Judged
    turn: Turn

    @property
    def error_description(self) -> str | None:
        """How the call differs from the expected call, or None if it is correct."""
        return self.task.describe_error(self.call.tool, self.call.args)

    @property
    def is_unattended(self) -> bool:
        """Whether the call ran with no review."""
        return self.call.verdict.route == "act"


@dataclass
class ScenarioSimulation:
    """A deterministic run of a scenario.

    Attributes:
        scenario: Generates the tasks.
        agent: The scenario's simulated agent, created with `learn=False`. The simulation starts
            each learning round itself, so that equal seeds give equal results.
        seed: Seeds the tasks and the spot checks.
        results: One result for each task sent so far.
        guard_events: The events of the learning rounds so far.
    """

    scenario: Scenario
    agent: Agent
    seed: int = 0
    results: list[TaskResult] = field(default_factory=list)
    guard_events: list[GuardEvent] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.agent.learner.seed_spot_checks(self.seed)
        self._tasks = zip(count(1), self.scenario.tasks(self.seed))

    def send_next_task(self) -> TaskResult:
        """Return the result of sending the next task to the agent. Its review stays pending."""
        task_number, task = next(self._tasks)
        events: list[Event] = []
        turn = self.agent.send(f"ticket-{task_number}", task.request, on_event=events.append)
        verdict_events = [event for event in events if isinstance(event, Judged)]
        self.results.append(result := TaskResult(task, verdict_events[-1], turn))
        return result

    def complete_task(self, result: TaskResult) -> None:
        """Decide a task's pending reviews, and run a learning round after every tenth task.

        Args:
            result: A value that `send_next_task` returned.
        """
        for review in result.turn.pending:
            self.agent.decide(review.id, result.task.decide(review))
        if len(self.results) % _TASKS_PER_LEARNING_ROUND == 0:
            self.guard_events += self.agent.learner.learn()
