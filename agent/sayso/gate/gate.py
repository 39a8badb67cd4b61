"""The gate, through which every call is checked, reviewed and executed."""

import inspect
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

import sayso.guard
from sayso.gate import limits
from sayso.gate._async_bridge import raise_if_run_cancelled, run_coroutine_blocking
from sayso.gate._call_status import get_call_status
from sayso.gate._digests import compute_call_digest, compute_keyed_call_id, compute_reply_call_ids
from sayso.gate._evaluation import CallEvaluator
from sayso.gate._execution.executor import execute_at_most_once
from sayso.gate._execution.remote import claim_remote_call, report_remote_result
from sayso.gate._execution.results import get_result_value, make_error_result, make_value_result
from sayso.gate._execution.unclaimed import record_unclaimed_run, withdraw_unclaimed_call
from sayso.gate._grants.matching import GrantFinder, LiveGrantFinder
from sayso.gate._reviews.cancellation import authorize_and_cancel_turn
from sayso.gate._reviews.outcomes import expire_remote_claims
from sayso.gate._routing.checker import CallChecker
from sayso.gate._routing.requests import (
    build_history_records,
    build_request_records,
    check_idempotent_request_matches,
)
from sayso.gate._routing.transcript import TranscriptCache
from sayso.gate._storage.calls import find_call, find_open_call, get_call
from sayso.gate._storage.event_log import NewThread, begin_thread_transaction
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import ThreadRow, get_thread, is_turn_cancelled
from sayso.gate._usage.history import backfill_new_limits
from sayso.gate._usage.meter import UsageMeter
from sayso.gate._usernames import is_same_user
from sayso.gate._validation.discovered_tools import DiscoveredTools
from sayso.gate._validation.tool_definitions import Tools, define_tools
from sayso.gate._validation.tool_registry import ToolProvider, ToolRegistry, ToolSnapshot
from sayso.gate.calls import CallStatus
from sayso.gate.config import AgentConfig
from sayso.gate.errors import CallFailed, CallNotCleared, NotPermitted
from sayso.gate.events import Judged
from sayso.gate.grants import Grants
from sayso.gate.learning._judge_runner import JudgeLike
from sayso.gate.learning.learner import Learner
from sayso.gate.queue import Queue
from sayso.gate.records import Conversation, EffectRecord
from sayso.gate.running_call import RunningCall, RunTool
from sayso.gate.webhook import Webhook, WebhookDispatcher
from sayso.guard.errors import InputError, format_validation_error
from sayso.guard.policy import Policy
from sayso.guard.signals import Signal

_MAX_POLL_SECONDS = 0.25


class Gate:
    """Checks tool calls, holds them for review, and runs each at most once. It is thread-safe.

    Args:
        tools: Plain functions, `(name, JSON Schema)` pairs, or mappings with `name` and
            `parameters` (or `input_schema`, or `inputSchema`). One mapping from names to schemas
            also works. A `ToolProvider` supplies both the tools and the policy at run time.
        policy: A `Policy`, or the path of its TOML file.
        store: A `Store`, a SQLite file's path, or a `postgresql://` URL.
        guard: A fitted guard, or its directory, to start from.
        judge: A chat model, a decision model, `provider:name` or a `Judge`, which reads the calls.
        signals: Additional evidence for the guard.
        learn: Whether this process refits the guard in the background.
        webhook: Where to announce reviews.
        name: Distinguishes agents that share a store.
        source: The integration that submits the calls. Reviews and the audit show it.
        model_name: The model that proposes the calls, under which certificates cover them. By
            default it is the one that this agent last used.
        max_model_calls: The limit on model calls in one turn, for integrations that call a model.
        max_retries: Those integrations' limit on consecutive replies with only refused calls.
        model_timeout_seconds: How long those integrations wait for a model's next output.

    Raises:
        InputError: A tool is invalid, or the policy names a tool or argument that does not exist.
    """

    _webhook_dispatcher: WebhookDispatcher | None = None
    _grant_finder: GrantFinder | None
    source: str | None = None
    model_timeout_seconds = limits.DEFAULT_MODEL_TIMEOUT_SECONDS

    def __init__(
        self,
        tools: Tools | ToolProvider = (),
        *,
        policy: Policy | str | Path | None = None,
        store: Store | str | Path = "sayso.db",
        guard: sayso.guard.Guard | str | Path | None = None,
        judge: JudgeLike | None = None,
        signals: Sequence[Signal] = (),
        learn: bool = True,
        webhook: Webhook | None = None,
        name: str = "default",
        source: str = "python",
        model_name: str | None = None,
        max_model_calls: int = 50,
        max_retries: int = 3,
        model_timeout_seconds: float = limits.DEFAULT_MODEL_TIMEOUT_SECONDS,
    ) -> None:
        self.model_timeout_seconds = limits.validate_timeout(
            "model_timeout_seconds", model_timeout_seconds
        )
        self.source = limits.validate_name("source", source)
        self._meter = UsageMeter()
        if not isinstance(tools, ToolProvider):
            tools = ToolSnapshot(ToolRegistry(define_tools(tools)), load_policy(policy))
        snapshot = tools.get_snapshot()
        try:
            config = AgentConfig(
                agent=name,
                model=model_name or "",
                policy=snapshot.policy,
                tools=snapshot.tools.specs,
                max_model_calls=max_model_calls,
                max_retries=max_retries,
                overdue_seconds=webhook.overdue_seconds if webhook else None,
            )
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from None
        if not isinstance(tools, DiscoveredTools):
            config.validate_policy_names()
        with ExitStack() as resources:
            store = store if isinstance(store, Store) else resources.enter_context(Store(store))
            if model_name is None:
                config = config.copy_with(model=store.get_latest_config(name).model)
            self.learner = Learner(
                store, config, guard=guard, judge=judge, signals=signals, learn=learn
            )
            resources.callback(self.learner.close)
            self.grants, self._grant_finder = Grants(store, agent=name), LiveGrantFinder(store)
            self._initialize(store, config, tools, self.learner.evaluator, is_for_forks=False)
            if webhook:
                self._webhook_dispatcher = WebhookDispatcher(store, name, webhook)
                resources.callback(self._webhook_dispatcher.close)
            self.resources = resources.pop_all()

    @classmethod
    def create_for_forks(
        cls,
        store: Store,
        config: AgentConfig,
        tools: ToolRegistry,
        evaluator: CallEvaluator,
        grant_finder: GrantFinder | None = None,
        meter: UsageMeter | None = None,
    ) -> Self:
        """Create a gate for replay and forks. No other gate works on a fork's thread.

        Args:
            store: The store of the forks.
            config: The configuration of its verdicts. It does not become the agent's current one.
            tools: Validates arguments.
            evaluator: Gives verdicts.
            grant_finder: Supplies grants. Without it, none applies.
            meter: Measures usage. The default reads it from the evaluator's routing inputs.

        Returns:
            A gate with no `learner` and no webhook.
        """
        gate = cls.__new__(cls)
        gate.resources, gate._grant_finder = ExitStack(), grant_finder
        gate._meter = meter or UsageMeter()
        gate._initialize(
            store, config, ToolSnapshot(tools, config.policy), evaluator, is_for_forks=True
        )
        return gate

    @property
    def config(self) -> AgentConfig:
        """The agent's name, model, policy and tools, as they are now."""
        return self._get_or_create_checker().config

    @property
    def tools(self) -> ToolRegistry:
        """The tools, as they are now."""
        return self._tool_provider.get_snapshot().tools

    def check_call(
        self,
        thread: str,
        tool: str,
        args: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        messages: Iterable[Any] = (),
        user: str | None = None,
        model_name: str | None = None,
    ) -> CallStatus:
        """Validate and route one call, store its verdict, and open a review if it needs one.

        Args:
            thread: The conversation's name. A new name creates a thread.
            tool: The tool's name.
            args: The arguments as the model wrote them. Invalid ones give the route `block`.
            idempotency_key: Names this call within `thread`; a repeat returns the same call.
                Without a key, every check is a new call.
            messages: The conversation so far, in any format that run files accept. The guard uses
                it to trace where each value came from.
            user: The person in the conversation, who owns a new thread.
            model_name: The model that proposed the call, if it is not the gate's.

        Returns:
            The call's current status.

        Raises:
            InputError: `idempotency_key` was used in `thread` for another tool or other arguments.
            NotPermitted: `thread` belongs to another user or agent.
        """
        key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
        limits.validate_name("idempotency_key", key)
        limits.validate_name("a tool's name", tool)
        if user is not None:
            limits.validate_name("the user's name", user)
        call_id = compute_keyed_call_id(thread, key)
        records = build_request_records(call_id, tool, args, messages)
        new_thread = self.describe_new_thread(user)
        with begin_thread_transaction(self.store, thread, new_thread, flush=False) as transaction:
            self.check_thread_access(transaction.thread, user)
        self.queue.expire(thread)
        self.check_calls(
            thread, Conversation.from_records(records), {0: call_id}, model_name=model_name
        )
        check_idempotent_request_matches(self.store, key, records[-1])
        self.schedule_background_tasks()
        return self.get_call(call_id)

    def get_call(self, call_id: str) -> CallStatus:
        """Return the current status of the call `call_id`. Raises `NotFound` if there is none."""
        with self.store.read() as db:
            status = get_call_status(db, get_call(db, call_id))
        if status.state == "started" and expire_remote_claims(self.store):
            return self.get_call(call_id)
        return status

    def find_call(
        self, thread: str, idempotency_key: str, user: str | None = None
    ) -> CallStatus | None:
        """Return the call of `thread` with `idempotency_key`, if any. `user` must be the owner."""
        with self.store.read() as db:
            if call := find_call(db, compute_keyed_call_id(thread, idempotency_key)):
                self.check_thread_access(get_thread(db, thread), user)
        return call and self.get_call(call.id)

    def find_open_call(self, tool: str, args: Mapping[str, Any], user: str) -> CallStatus | None:
        """Recognize a retry that has no idempotency key.

        Args:
            tool: The tool's name.
            args: The validated arguments, before any edit.
            user: The owner of the call's thread.

        Returns:
            The oldest such call of this agent that has no result yet, or None.
        """
        digest = compute_call_digest(tool, dict(args))
        with self.store.read() as db:
            call = find_open_call(db, self._base_config.agent, user, tool, digest)
        return call and self.get_call(call.id)

    def wait_for_decision(self, call_id: str, timeout: float | None = None) -> CallStatus:
        """Block until a call no longer waits for a review, in whichever process that is decided.

        Args:
            call_id: The call's id.
            timeout: The maximum wait in seconds. By default there is none.

        Returns:
            The call's status. After a timeout, its `review_id` is still set.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        thread, delay = self.get_call(call_id).thread, 0.005
        while True:
            self.queue.expire(thread)
            call, remaining = self.get_call(call_id), deadline - time.monotonic()
            if call.review_id is None or not remaining > 0:
                self.schedule_background_tasks()
                return call
            time.sleep(min(delay := min(2 * delay, _MAX_POLL_SECONDS), remaining))

    def execute_call(self, call_id: str, function: Callable[..., Any] | None = None) -> Any:
        """Run a cleared call at most once. A repeat returns the recorded result.

        Args:
            call_id: The call's id.
            function: Receives the validated arguments by name, and may be async. By default it is
                the function that defined the tool.

        Returns:
            The JSON form of what the function returned.

        Raises:
            CallNotCleared: The call is blocked, rejected or cancelled, or waits for a review.
            CallFailed: The function raised, in this run or an earlier one.
            InputError: `function` is missing, or is that of another tool.
        """
        self._check_call_access(call_id)
        call = self.get_call(call_id)
        if call.stage == "act":
            function = self.tools.resolve_and_validate_function(call.tool, function)
            call = self.run_call(
                call.thread, call_id, lambda run: _call_tool_function(function, run)
            )
            self.schedule_background_tasks()
        if call.result is None or call.state == "refused":
            raise CallNotCleared(call)
        if call.result.error:
            raise CallFailed(call)
        return get_result_value(call.result)

    def claim_call(self, call_id: str, *, timeout: float | None = None) -> CallStatus:
        """Take the right to run a cleared call elsewhere, once. Then call `report_result`.

        Args:
            call_id: The call's id.
            timeout: Seconds until an unreported claim becomes an unknown outcome. The default is
                the tool's `timeout_seconds`, or else 300.

        Returns:
            The started call. Run the tool with exactly its `args`.

        Raises:
            CallNotCleared: The call is not cleared, or was already claimed.
        """
        self._check_call_access(call_id)
        return claim_remote_call(
            self.store, self._get_or_create_checker().snapshot, call_id, timeout
        )

    def report_result(
        self,
        call_id: str,
        result: Any = None,
        *,
        error: Exception | str | None = None,
        attempt: int | None = None,
    ) -> CallStatus:
        """Store the outcome of a claimed call. Repeating the same report changes nothing.

        Args:
            call_id: The call's id.
            result: What the tool returned.
            error: What the tool raised, or its message. The call then may have taken effect,
                unless `error` is a `ToolError`.
            attempt: The `attempt` that `claim_call` returned. It is required after a rerun, so
                that a late report of an earlier claim cannot replace the result.

        Returns:
            The call's status.

        Raises:
            NotPermitted: The call was not claimed.
            AlreadyDecided: Another result was reported for the same claim.
        """
        self._check_call_access(call_id)
        if error is None:
            return report_remote_result(self.store, make_value_result(call_id, result), attempt)
        error = RuntimeError(error) if isinstance(error, str) else error
        return report_remote_result(self.store, make_error_result(call_id, error), attempt)

    def withdraw_call(self, call_id: str, cause: str) -> None:
        """End the call `call_id` unless it was claimed, because of `cause`. It is not a label."""
        self._check_call_access(call_id)
        with begin_thread_transaction(self.store, self.get_call(call_id).thread) as transaction:
            withdraw_unclaimed_call(transaction, get_call(transaction.db, call_id), cause)

    def report_unclaimed_run(self, call_id: str, why: str, result: str | None = None) -> CallStatus:
        """Record that a host ran a call that was never claimed, or may have. It is not a label.

        Args:
            call_id: The call's id.
            why: The explanation for the audit.
            result: What the tool returned. With None, the call stays an unknown outcome.

        Returns:
            The call's status. A call that was already refused stays so.
        """
        self._check_call_access(call_id)
        record = None if result is None else make_value_result(call_id, result)
        with begin_thread_transaction(self.store, self.get_call(call_id).thread) as transaction:
            return record_unclaimed_run(transaction, call_id, why, record)

    def cancel(self, thread: str, *, by: str) -> None:
        """End the thread's unclaimed calls, and refuse new ones until its next user message.

        Args:
            thread: The thread's name.
            by: The thread's owner, a listed reviewer or the approver of an open call.

        Raises:
            NotPermitted: `by` is none of those.
        """
        limits.validate_name("the person's name (by)", by)
        config = self.config
        with begin_thread_transaction(self.store, thread) as transaction:
            authorize_and_cancel_turn(transaction, by, config)

    def is_turn_cancelled(self, thread: str, messages: Iterable[Any]) -> bool:
        """Return whether `thread` was cancelled, and `messages` has no later user message."""
        return is_turn_cancelled(self.store, thread) and self.is_cancelled(
            thread, Conversation.from_records(build_history_records(messages))
        )

    def close(self) -> None:
        """Stop background work, and close the store if this gate opened it."""
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The rest is for integrations, which hold a conversation in their framework's own types.

    def check_calls(
        self,
        thread: str,
        conversation: Conversation[Any],
        call_ids: Mapping[int, str] | None = None,
        *,
        model_name: str | None = None,
        on_verdict: Callable[[Judged], None] = lambda event: None,
    ) -> list[CallStatus]:
        """Give each call of the conversation's last message a verdict, unless it has one.

        Args:
            thread: The thread's name.
            conversation: Messages that end in the model's reply.
            call_ids: The ids of the calls to check, by position. The default is every call, with
                an id derived from the reply.
            model_name: The model that wrote the reply, if it is not the gate's.
            on_verdict: Receives each new verdict once it is stored.

        Returns:
            The status of each call.
        """
        if call_ids is None:
            reply = conversation.to_record(conversation.messages[-1])
            call_ids = dict(
                enumerate(compute_reply_call_ids(thread, reply, len(conversation.messages)))
            )
        with self.store.read() as db:
            rows = filter(None, (find_call(db, call_id) for call_id in call_ids.values()))
            calls = {row.id: get_call_status(db, row) for row in rows}
        if unchecked := {k: call_id for k, call_id in call_ids.items() if call_id not in calls}:
            checker = self._get_or_create_checker(model_name)
            with self._transcripts.acquire_updated_transcript(thread, conversation) as transcript:
                statuses, events = checker.check_calls(thread, transcript, unchecked)
            calls |= {call.id: call for call in statuses}
            for event in events:
                on_verdict(event)
        return [calls[call_id] for call_id in call_ids.values()]

    def run_call(self, thread: str, call_id: str, run_tool: RunTool) -> CallStatus:
        """Run a call at most once if it is cleared, and otherwise leave it as it is.

        Args:
            thread: The call's thread.
            call_id: The call's id.
            run_tool: Runs the tool and returns its result. It may raise `ToolSuspended`.

        Returns:
            The call's status afterwards.
        """
        snapshot = self._get_or_create_checker().snapshot
        return execute_at_most_once(
            self.store, snapshot, thread, call_id, run_tool, allow_forks=self._is_for_forks
        )

    def record_messages(
        self, thread: str, conversation: Conversation[Any], owner: str | None = None
    ) -> None:
        """Append the new messages of `conversation` to `thread`. `owner` owns a new thread."""
        new_thread = self.describe_new_thread(owner)
        with self._transcripts.acquire_updated_transcript(thread, conversation) as transcript:
            flush = any(record.role == "assistant" for record in transcript.records[-1:])
            with begin_thread_transaction(
                self.store, thread, new_thread, flush=flush
            ) as transaction:
                transcript.append_new_messages(transaction)

    def is_cancelled(self, thread: str, conversation: Conversation[Any]) -> bool:
        """Check for a cancellation before a model call.

        Args:
            thread: The thread's name.
            conversation: The model's input. A new user message in it ends a cancellation.

        Returns:
            Whether the turn that `conversation` ends in was cancelled.

        Raises:
            RunCancelled: The asyncio task that awaits this run was cancelled.
        """
        raise_if_run_cancelled()
        if is_turn_cancelled(self.store, thread):
            self.record_messages(thread, conversation)
            return is_turn_cancelled(self.store, thread)
        return False

    def describe_new_thread(self, owner: str | None) -> NewThread:
        """Return the columns of a thread that this gate creates for `owner`."""
        return {"agent": self._base_config.agent, "owner": owner, "source": self.source}

    def check_thread_access(self, thread: ThreadRow, user: str | None) -> None:
        """Raise `NotPermitted` unless `thread` belongs to this agent, and to `user` if given."""
        if thread.agent != self._base_config.agent:
            raise NotPermitted(f'thread "{thread.id}" belongs to the agent named "{thread.agent}"')
        if user is not None and not is_same_user(user, thread.owner):
            raise NotPermitted(f'thread "{thread.id}" is not {user}\'s')

    def schedule_background_tasks(self) -> None:
        """Start any learning and webhook delivery that is due, without waiting for it."""
        if not self._is_for_forks:
            self.learner.schedule_learning()
        if self._webhook_dispatcher:
            self._webhook_dispatcher.schedule_delivery()

    def _initialize(
        self,
        store: Store,
        config: AgentConfig,
        tool_provider: ToolProvider,
        evaluator: CallEvaluator,
        *,
        is_for_forks: bool,
    ) -> None:
        self.store, self.queue = store, Queue(store, tool_provider, (config.agent, self.source))
        self._base_config, self._tool_provider = config, tool_provider
        self._evaluator, self._is_for_forks = evaluator, is_for_forks
        self._transcripts = TranscriptCache()
        self._checker_by_model: dict[str, CallChecker] = {}
        self._lock = threading.Lock()
        self._get_or_create_checker()

    def _get_or_create_checker(self, model_name: str | None = None) -> CallChecker:
        """Return the checker for the current tools. A new one registers its configuration."""
        model = self._base_config.model if model_name is None else model_name
        with self._lock:
            snapshot = self._tool_provider.get_snapshot()
            checker = self._checker_by_model.get(model)
            if checker is None or checker.snapshot is not snapshot:
                config = self._base_config
                if not self._is_for_forks:
                    tools = snapshot.tools.specs
                    config = config.copy_with(model=model, policy=snapshot.policy, tools=tools)
                self._register_and_apply_config(config)
                checker = self._checker_by_model[model] = CallChecker(
                    self.store,
                    config,
                    snapshot,
                    self._evaluator,
                    self._meter,
                    allow_forks=self._is_for_forks,
                    source=self.source,
                    grant_finder=self._grant_finder,
                )
            return checker

    def _register_and_apply_config(self, config: AgentConfig) -> None:
        is_current = not self._is_for_forks
        is_new = is_current and self.store.get_latest_config().version != config.version
        if is_new:
            backfill_new_limits(self.store, config)
        self.store.register_config(config, current=is_current)
        if is_new:
            self.queue.apply_current_policies()

    def _check_call_access(self, call_id: str) -> None:
        with self.store.read() as db:
            self.check_thread_access(get_thread(db, get_call(db, call_id).thread), None)


def load_policy(policy: Policy | Mapping[str, Any] | str | Path | None) -> Policy:
    """Return `policy`, the policy in the file that it names, or the default one for None."""
    if isinstance(policy, str | Path):
        return Policy.load(policy)
    return Policy.model_validate(policy or {})


def _call_tool_function(function: Callable[..., Any], call: RunningCall) -> EffectRecord:
    value = function(**call.input.values)
    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        value = run_coroutine_blocking(_await_or_collect_items(value))
    return make_value_result(call.id, value)


async def _await_or_collect_items(value: Any) -> Any:
    return [item async for item in value] if inspect.isasyncgen(value) else await value
