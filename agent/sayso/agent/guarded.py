"""A graph whose calls go through a gate: its threads, its reviews and its history."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, Self, TypedDict, Unpack
from uuid import uuid4

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

import sayso.audit
import sayso.guard
from sayso.agent._graph import streaming
from sayso.agent._graph.runner import EventCallback, Runner
from sayso.gate import limits
from sayso.gate._async_bridge import run_in_thread
from sayso.gate._storage.event_log import read_steps
from sayso.gate._storage.threads import find_thread, get_thread
from sayso.gate.config import AgentConfig
from sayso.gate.errors import ThreadBusy
from sayso.gate.events import Event, Turn
from sayso.gate.records import Remember, Step
from sayso.gate.review import Decision, Review

if TYPE_CHECKING:
    from sayso.agent.forks._dependencies import ForkDependencies


class RunOptions(TypedDict, total=False):
    """Options of every method that runs a thread.

    Attributes:
        config: Passed to LangGraph.
        on_event: Receives each token, verdict and result.
    """

    config: RunnableConfig | None
    on_event: EventCallback | None


def _make_async[**P, T](
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def run_async(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_in_thread(method, self, *args, **kwargs)

    return run_async


class GuardedGraph:
    """A graph whose calls go through a gate. `Agent` is one; `wrap` builds one on a `runner`.

    A method that runs a thread returns once the model has replied or a call waits for a person.
    Each has an async form with the prefix `a`, such as `asend`.
    """

    def __init__(self, runner: Runner) -> None:
        gate = runner.gate
        self.graph, self.gate = runner.graph, gate
        self.store, self.queue, self.learner = gate.store, gate.queue, gate.learner
        self.grants = gate.grants
        self.fork_dependencies: dict[str, ForkDependencies] = {}
        self._runner = runner

    @property
    def config(self) -> AgentConfig:
        """The agent's name, model, policy and tools, as they are now."""
        return self.gate.config

    def send(
        self, thread: str, text: str, *, user: str | None = None, **options: Unpack[RunOptions]
    ) -> Turn:
        """Send a user message, and run the turn.

        Args:
            thread: The thread's name. A new name creates a thread.
            text: The message.
            user: The sender, who owns a new thread and may not decide its escalations.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.

        Raises:
            ThreadPaused: The thread has a pending review. The message is not sent.
        """
        limits.validate_text("the message", text, limits.MAX_MESSAGE_CHARS)
        if user is not None:
            limits.validate_name("the user's name", user)
        return self._run_thread(
            thread, message=HumanMessage(text, id=str(uuid4())), user=user, **options
        )

    def resume(
        self, thread: str, *, wait: float | None = None, **options: Unpack[RunOptions]
    ) -> Turn:
        """Continue after a crash, an error or a decision made elsewhere. It is safe at any time.

        Args:
            thread: The thread's name.
            wait: Seconds to wait for another process that is running the thread. The default
                outlasts the lease of a process that has crashed.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        return self._run_thread(thread, wait=wait, **options)

    def stream(
        self,
        thread: str,
        text: str | None = None,
        *,
        user: str | None = None,
        config: RunnableConfig | None = None,
    ) -> Iterator[Event | Turn]:
        """Run `send` or `resume`, and iterate over its events.

        Args:
            thread: The thread's name.
            text: The message, or None to resume the thread.
            user: As for `send`.
            config: Passed to LangGraph.

        Returns:
            The tokens, verdicts and results as they occur, and then the `Turn`.
        """
        return streaming.stream_events(self._bind_send_or_resume(thread, text, user, config))

    def astream(
        self,
        thread: str,
        text: str | None = None,
        *,
        user: str | None = None,
        config: RunnableConfig | None = None,
    ) -> AsyncIterator[Event | Turn]:
        """Like `stream`, for async code. Cancelling the reading task cancels the turn.

        Args:
            thread: The thread's name.
            text: The message, or None to resume the thread.
            user: As for `send`.
            config: Passed to LangGraph.

        Returns:
            The tokens, verdicts and results as they occur, and then the `Turn`.
        """
        return streaming.astream_events(self._bind_send_or_resume(thread, text, user, config))

    def pending(
        self, /, *, limit: int | None = None, after: str | None = None, **filters: str | None
    ) -> list[Review]:
        """List the pending reviews of all threads, after expiring those that are due.

        Args:
            limit: The maximum number of reviews.
            after: The id of the last review of the previous page.
            **filters: As `Queue.pending` takes them.

        Returns:
            The reviews, in the order of `Queue.pending`.
        """
        self.queue.expire()
        return self.queue.pending(limit=limit, after=after, **filters)

    def approve(
        self,
        review: str,
        *,
        by: str,
        reason: str = "",
        remember: Remember | None = None,
        scope: Literal["exact", "wide"] = "exact",
        remember_seconds: float | None = None,
        **options: Unpack[RunOptions],
    ) -> Turn:
        """Approve a call, and continue its thread.

        Args:
            review: The review's id.
            by: The name of the person who decides.
            reason: Recorded with the decision.
            remember: Creates a grant for this `thread`, for `always` (all threads of `by`) or, if
                `by` is a reviewer, for `everyone`.
            scope: Whether the grant covers the `exact` call, or the review's `wide` scope.
            remember_seconds: The grant's lifetime. By default it lasts until it is revoked.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        decision = Decision(
            "approve", by, reason, remember=remember, scope=scope, remember_seconds=remember_seconds
        )
        return self.decide(review, decision, **options)

    def reject(
        self, review: str, *, by: str, reason: str = "", **options: Unpack[RunOptions]
    ) -> Turn:
        """Reject a call, and continue its thread.

        Args:
            review: The review's id.
            by: The name of the person who decides.
            reason: Recorded with the decision, and sent to the model.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        return self.decide(review, Decision("reject", by, reason), **options)

    def edit(
        self,
        review: str,
        args: dict[str, Any],
        *,
        by: str,
        reason: str = "",
        remember: Remember | None = None,
        **options: Unpack[RunOptions],
    ) -> Turn:
        """Approve a call with other arguments, and continue its thread.

        Args:
            review: The review's id.
            args: Replaces all of the call's arguments.
            by: The name of the person who decides.
            reason: Recorded with the decision.
            remember: As for `approve`. The grant covers the edited call.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        return self.decide(review, Decision("edit", by, reason, args, remember=remember), **options)

    def mark_done(
        self, review: str, *, by: str, result: str = "", **options: Unpack[RunOptions]
    ) -> Turn:
        """Record that a call with an unknown outcome took effect, and continue its thread.

        Args:
            review: The review's id.
            by: The name of the person who decides.
            result: Sent to the model as the call's result.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        return self.decide(review, Decision("done", by, result), **options)

    def run_again(self, review: str, *, by: str, **options: Unpack[RunOptions]) -> Turn:
        """Run a call with an unknown outcome again, with the same idempotency key.

        Args:
            review: The review's id.
            by: The name of the person who decides.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        return self.decide(review, Decision("rerun", by), **options)

    def answer(self, review: str, value: Any, *, by: str, **options: Unpack[RunOptions]) -> Turn:
        """Answer a tool's question, and continue its thread.

        Args:
            review: The review's id.
            value: The answer. The tool's `interrupt()` returns its JSON form.
            by: The name of the person who decides.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.
        """
        return self.decide(review, Decision("respond", by, answer=value), **options)

    def cancel(self, thread: str, *, by: str) -> Turn:
        """Stop the current turn, in whichever process it runs.

        Pending and approved calls end without running, and no model call or tool starts until the
        next message. A tool that is already running finishes, and its result is recorded.

        Args:
            thread: The thread's name.
            by: The thread's owner, a listed reviewer or the approver of an open call.

        Returns:
            A stopped turn. Only reviews of unknown outcomes can still be pending.
        """
        self.gate.cancel(thread, by=by)
        return self._runner.get_cancelled_turn(thread)

    def decide(self, review: str, decision: Decision, **options: Unpack[RunOptions]) -> Turn:
        """Record a decision, and continue its thread.

        Args:
            review: The review's id.
            decision: The action, and who takes it.
            **options: See `RunOptions`.

        Returns:
            The reply, or the reviews that the thread waits on.

        Raises:
            AlreadyDecided: The review is no longer pending.
            NotPermitted: `decision.by` may not decide this review.
        """
        thread = self.queue.get(review).thread
        self._get_runner(thread).gate.queue.decide(review, decision)
        try:
            return self._run_thread(thread, **options)
        except ThreadBusy:
            # The decision is stored, and the holder of the thread's lease acts on it.
            return Turn(thread, None, self.queue.pending(thread=thread))
        except Exception as error:
            error.add_note(f'The decision is recorded. To continue, resume thread "{thread}".')
            raise

    def history(self, thread: str) -> list[Step]:
        """Read a thread's event log.

        Args:
            thread: The thread's name.

        Returns:
            Its messages, verdicts, reviews, decisions and effects, oldest first.
        """
        with self.store.read() as db:
            return read_steps(db, get_thread(db, thread).id)

    def replay(
        self, thread: str, guard: sayso.guard.Guard | str | Path | None = None
    ) -> sayso.audit.Replay:
        """Run a thread's recorded turns through a gate again, and compare. No tool runs.

        Args:
            thread: The thread's name.
            guard: A guard, or its directory, to use in place of the recorded ones.

        Returns:
            What was reproduced, and the first divergence if there is one.
        """
        return sayso.audit.replay(self.store, thread, guard)

    def fork(self, /, thread: str, at: int, **changes: Any) -> Turn:
        """Continue from a step of `thread` in a new thread.

        Args:
            thread: The parent thread's name.
            at: The step's number.
            **changes: As `sayso.agent.audit.fork` takes them.

        Returns:
            The new thread's turn.
        """
        from sayso.agent.forks.operations import fork

        return fork(self.store, thread, at, agent=self, **changes)

    asend = _make_async(send)
    aresume = _make_async(resume)
    apending = _make_async(pending)
    aapprove = _make_async(approve)
    areject = _make_async(reject)
    aedit = _make_async(edit)
    amark_done = _make_async(mark_done)
    arun_again = _make_async(run_again)
    aanswer = _make_async(answer)
    acancel = _make_async(cancel)
    adecide = _make_async(decide)
    ahistory = _make_async(history)
    areplay = _make_async(replay)
    afork = _make_async(fork)

    def close(self) -> None:
        """Stop background work and MCP servers, and close the store if this agent opened it."""
        self.gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _bind_send_or_resume(
        self, thread: str, text: str | None, user: str | None, config: RunnableConfig | None
    ) -> streaming.RunTurn:
        """Return `send` with these arguments, or `resume` if `text` is None."""
        if text is None:
            return partial(self.resume, thread, config=config)
        return partial(self.send, thread, text, user=user, config=config)

    def _run_thread(self, thread: str, **arguments: Any) -> Turn:
        try:
            return self._get_runner(thread).run(thread, **arguments)
        finally:
            self.gate.schedule_background_tasks()

    def _get_runner(self, thread: str) -> Runner:
        """Return this graph's runner, or a fork's own if `thread` is a fork."""
        with self.store.read() as db:
            row = find_thread(db, thread)
        if row is None or row.parent is None:
            return self._runner
        from sayso.agent.forks._dependencies import resolve_dependencies
        from sayso.agent.forks._runner import load_fork

        return load_fork(self.store, thread, resolve_dependencies(self, thread)).runner
