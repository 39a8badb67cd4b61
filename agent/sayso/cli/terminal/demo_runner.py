"""Runs the sections of `sayso demo`. Every figure that it prints comes from the simulation."""

from collections.abc import Callable
from contextlib import suppress

from sayso.cli.options import get_login_name
from sayso.cli.terminal.console import SafeConsole
from sayso.cli.terminal.formatting import (
    TextPart,
    build_text,
    format_call,
    format_command,
    format_probability,
)
from sayso.cli.terminal.input import TerminalReader
from sayso.cli.terminal.review_prompt import ReviewPrompt
from sayso.cli.terminal.review_views import describe_status, print_review
from sayso.gate import Decision, ReviewService, is_decided_spot_check, status
from sayso.gate.records import DecisionRecord
from sayso.guard import JUDGE_GUARD_NAME, format_count
from sayso.scenarios import ScenarioSimulation, TaskResult
from sayso.scenarios.demo import APP_REFERENCE, DEFAULT_STORE_PATH, STORE_VARIABLE

_TASKS_PER_ROW = 50
_MAX_TRAINING_TASKS = 600
_MAX_TASKS_FOR_SCORER = 300
_MAX_SEARCH_TASKS = 60
_PENDING_REVIEW_COUNT = 4
_TARGET_ACT_COUNT = 25
_SYMBOL_BY_OUTCOME = {
    "asked": ("?", "ask"),
    "escalated": ("!", "escalate"),
    "spot check": ("o", "act"),
    "ran on the judge": ("+", "act"),
    "ran on the scorer": ("·", "act"),
    "wrong act": ("×", "bold red"),
}

type TaskPredicate = Callable[[TaskResult], bool]


class DemoRunner:
    """If `is_interactive`, the user decides two of the reviews."""

    def __init__(
        self, simulation: ScenarioSimulation, console: SafeConsole, *, is_interactive: bool
    ) -> None:
        self._simulation, self._agent, self._console = simulation, simulation.agent, console
        self._is_interactive = is_interactive

    def run_all_stages(self) -> None:
        examples = self._show_cold_start()
        last_row_index = self._run_training_tasks()
        examples += self._show_route_examples()
        review_id = self._create_pending_reviews()
        self._print_summary(last_row_index)
        self._print_next_commands(self._show_replay_and_fork(examples), review_id)

    def _show_cold_start(self) -> list[TaskResult]:
        """Show one correct and one wrong call before any guard exists, and return them."""
        self._print_heading(
            1, "From the first call the judge sorts refunds, but a person decides each"
        )
        examples = []
        for predicate in (lambda r: not r.error_description, lambda r: bool(r.error_description)):
            examples.append(result := self._run_tasks_until(predicate))
            self._simulation.complete_task(result)
            error = result.error_description
            outcome = (f"stopped: {error}", "bad") if error else ("approved", "good")
            route = "escalated" if result.call.verdict.route == "escalate" else "asked"
            self._print_task(result, f"{route}, and ", outcome)
        return examples

    def _run_training_tasks(self) -> int:
        """Run rows of tasks until one has `_TARGET_ACT_COUNT` acts, and return its first index."""
        self._print_heading(2, "Answers certify the judge, and train a scorer that needs no model")
        legend = [build_text(s, (f" {name}  ", "dim")) for name, s in _SYMBOL_BY_OUTCOME.items()]
        self._console.print_line("  ", *legend[:3])
        self._console.print_line("  ", *legend[3:])
        for start in range(0, _MAX_TRAINING_TASKS, _TASKS_PER_ROW):
            outcomes = self._run_and_print_task_row(start)
            act_count = outcomes.count("ran on the scorer")
            if start + _TASKS_PER_ROW >= _MAX_TASKS_FOR_SCORER:
                act_count += outcomes.count("ran on the judge")
            if act_count >= _TARGET_ACT_COUNT:
                break
        self._console.print_wrapped(self._describe_certificates(), prefix="  ")
        return start

    def _run_and_print_task_row(self, start: int) -> list[str]:
        """Print a symbol for each task from index `start`, and return the tasks' outcomes."""
        simulation, console, outcomes = self._simulation, self._console, []
        event_count = len(simulation.guard_events)
        console.print_line((f"  {start + 1:>3} ", "dim"), end="")
        for index in range(start, start + _TASKS_PER_ROW):
            if index == len(simulation.results):
                simulation.complete_task(simulation.send_next_task())
            outcomes.append(self._classify_outcome(simulation.results[index]))
            console.print_line(_SYMBOL_BY_OUTCOME[outcomes[-1]], end="")
        new_events = simulation.guard_events[event_count:]
        notes = dict.fromkeys(
            f" {'judge' if event.guard == JUDGE_GUARD_NAME else 'scorer'} {event.kind}"
            for event in new_events
            if event.kind in ("certified", "withdrawn")
        )
        console.print_line((",".join(notes), "bold"))
        return outcomes

    def _classify_outcome(self, result: TaskResult) -> str:
        if result.is_unattended:
            actor = (
                "ran on the judge" if result.call.verdict.evidence.judge else "ran on the scorer"
            )
            return "wrong act" if result.error_description else actor
        if result.call.verdict.route == "escalate":
            return "escalated"
        return (
            "spot check" if is_decided_spot_check(self._agent.store, result.call.call) else "asked"
        )

    def _describe_certificates(self) -> str:
        guard_status = status(self._agent.store)
        certificate = guard_status.judge.certificate if guard_status.judge else None
        if certificate is None:
            return "The judge holds no certificate, so its calls are still asked."
        scope = certificate.scopes[0]
        return (
            f"Before it could act, the judge was tried on {scope.calls} calls that it was sure "
            f"of, and got {scope.wrong or 'none'} wrong. That certifies, at "
            f"{certificate.confidence:.0%} confidence, that under {scope.limit:.1%} of its acts "
            "are wrong: the rate at which the default costs make asking cheaper. "
        ) + (
            "The scorer passed its own trial, so the calls that it is sure of skip the judge."
            if guard_status.certificate
            else "The scorer is still on trial."
        )

    def _show_route_examples(self) -> list[TaskResult]:
        """Show an act, an ask and an escalation, and return the tasks that had a review."""
        self._print_heading(3, "Routine calls run alone, a few are asked, bad ones escalated")
        result = self._run_tasks_until(lambda r: r.is_unattended)
        self._simulation.complete_task(result)
        outcome = "ran alone" if result.is_unattended else "asked"
        p_allow = format_probability(result.call.verdict.p_allow)
        self._print_task(result, f"p_allow {p_allow}, {outcome}")
        predicates: list[TaskPredicate] = [
            lambda r: r.call.verdict.route == "ask",
            lambda r: r.call.verdict.route == "escalate" and not r.call.verdict.ruled,
        ]
        if self._is_interactive:
            self._console.print_wrapped(
                "\nThe next two are yours. Press v to see the orders that the agent saw."
            )
        examples = []
        for predicate in predicates:
            if (result := self._run_tasks_until(predicate)).turn.pending:
                self._decide_review_and_resume(result)
                examples.append(result)
        return examples

    def _decide_review_and_resume(self, result: TaskResult) -> None:
        service, console = ReviewService(self._agent.queue), self._console
        review = result.turn.pending[0]
        if self._is_interactive:
            reader = TerminalReader(single_keys=True)
            prompt = ReviewPrompt(service, get_login_name(), console, reader, ("skip",))
            with suppress(EOFError):
                prompt.prompt_for_decision(service.get_review(review.id))
        else:
            print_review(console, service.get_detail(review.id))
        error = result.error_description
        if service.get_review(review.id).status == "pending":
            description = describe_status(service.decide(review.id, result.task.decide(review)))
            console.print_wrapped((f"{description.capitalize()}.", "bad" if error else "good"))
        ground_truth = f"The call was wrong: {error}." if error else "The call was right."
        console.print_wrapped((ground_truth, "dim"))
        console.print_wrapped(self._agent.resume(review.thread).reply or "", prefix=("  ↳ ", "dim"))

    def _create_pending_reviews(self) -> str | None:
        """Leave `_PENDING_REVIEW_COUNT` reviews in the queue, and return the first one's id."""
        with self._console.show_spinner("Leaving a few reviews for you"):
            self._run_tasks_until(lambda r: r.call.verdict.route == "escalate")
            for _ in range(_MAX_SEARCH_TASKS):
                if self._agent.queue.count() < _PENDING_REVIEW_COUNT:
                    self._simulation.send_next_task()
        return next((review.id for review in self._agent.pending(limit=1)), None)

    def _print_summary(self, last_row_index: int) -> None:
        self._print_heading(4, "What it saved, and what it let through")
        results = self._simulation.results
        recent_results = results[last_row_index:]
        header = (f"last {len(recent_results)} refunds", f"all {len(results)}, from empty")
        rows: list[list[TextPart]] = [["", *((title, "dim") for title in header)]]
        totals = _format_statistics(results)
        for label, value in _format_statistics(recent_results).items():
            rows.append([(label, "dim"), (value, "bold"), (totals[label], "dim")])
        self._console.print_table(rows, margin="  ", truncate=False)
        if usage := status(self._agent.store).judge_usage:
            self._console.print_wrapped((usage.summary, "dim"), prefix="  ")

    def _show_replay_and_fork(self, examples: list[TaskResult]) -> str:
        """Replay and fork the last of `examples` that was not rejected, and return its thread."""
        agent = self._agent
        self._print_heading(5, "Any thread can be replayed and forked, and no tool runs")
        step = next(
            step
            for result in reversed(examples)
            for step in agent.history(result.turn.thread)
            if isinstance(step.record, DecisionRecord) and step.record.action != "reject"
        )
        rejection = Decision("reject", "auditor", "a manager should see this")
        with self._console.show_spinner("Replaying"):
            replay = agent.replay(step.thread)
            fork = agent.fork(
                step.thread, at=step.id, decision=rejection, model="live", name="what-if"
            )
        fields = [
            (f"replay {step.thread}", build_text(replay.summary)),
            ("as it happened", build_text(agent.resume(step.thread).reply or "")),
            ("forked, and rejected", build_text(fork.reply or "")),
        ]
        self._console.print_fields(fields, "  ")
        return step.thread

    def _print_next_commands(self, thread: str, review_id: str | None) -> None:
        name = self._agent.store.name
        store_flags, app_flags = ("--store", name), ("--app", APP_REFERENCE)
        reviews = format_count(self._agent.queue.count(), "review")
        self._console.print_wrapped(
            (f"\nIt is all kept in {name}, with {reviews} left for you. Try:", "bold")
        )
        commands = [
            ("review", *store_flags),
            *([("review", "approve", review_id, *app_flags)] if review_id else []),
            ("chat", *app_flags),
            ("audit", "show", thread, *store_flags),
            ("guard", "status", *store_flags),
            ("validate", *store_flags),
            ("serve", *app_flags),
        ]
        app_env = {} if name == DEFAULT_STORE_PATH else {STORE_VARIABLE: name}
        for arguments in commands:
            env = app_env if "--app" in arguments else None
            self._console.print_line("  ", format_command("sayso", *arguments, env=env))

    def _run_tasks_until(self, predicate: TaskPredicate) -> TaskResult:
        """Return the first match, undecided, or any task after `_MAX_SEARCH_TASKS` misses."""
        with self._console.show_spinner("Working the queue"):
            for _ in range(_MAX_SEARCH_TASKS):
                if predicate(result := self._simulation.send_next_task()):
                    return result
                self._simulation.complete_task(result)
            return self._simulation.send_next_task()

    def _print_heading(self, number: int, title: str) -> None:
        self._console.print_wrapped((f"\n{number}. {title}", "bold"))

    def _print_task(self, result: TaskResult, *outcome: TextPart) -> None:
        call, console = result.call, self._console
        console.print_wrapped(result.task.request, prefix=("  > ", "dim"))
        call_line = format_call(call.tool, call.args)
        console.print_wrapped((call_line, "dim"), prefix=("  ● ", call.verdict.route))
        if reading := call.verdict.evidence.judge:
            judge_line = (
                f"judge {format_probability(reading.probability)}  {reading.reason}".rstrip()
            )
            console.print_wrapped((judge_line, "dim"), prefix="    ")
        console.print_wrapped(*outcome, prefix="    ")


def _format_statistics(results: list[TaskResult]) -> dict[str, str]:
    """Errors come from the scenario's ground truth, so they include calls that nobody reviewed."""
    act_count = sum(result.is_unattended for result in results)
    errors = [result for result in results if result.error_description]
    wrong_act_count = sum(result.is_unattended for result in errors)
    return {
        "interruptions saved": f"{act_count} ({act_count / len(results):.0%})",
        "mistakes stopped": f"{len(errors) - wrong_act_count} of {len(errors)}",
        "wrong acts": f"{wrong_act_count} of {act_count}",
    }
