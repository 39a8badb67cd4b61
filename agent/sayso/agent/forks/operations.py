"""Creates and resumes forks."""

import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel

from sayso.agent._graph.model_node import get_model_name
from sayso.agent.forks._dependencies import ForkHost, Simulator, resolve_dependencies
from sayso.agent.forks._evaluator import was_scored
from sayso.agent.forks._fork_point import ForkPoint
from sayso.agent.forks._log_copy import copy_parent_log, get_fork_call_id
from sayso.agent.forks._parent_inputs import repeat_parent_inputs
from sayso.agent.forks._runner import load_fork
from sayso.audit._fork_settings import ForkSettings, parse_fork_settings
from sayso.audit._options import parse_cost_changes, resolve_guard
from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.audit.integrity._checks import verify_thread
from sayso.audit.thread_replay._recorded_tools import RecordedTools
from sayso.gate import limits
from sayso.gate._masking.outputs import build_thread_mask, mask_input_errors
from sayso.gate._reviews.decisions import apply_decision
from sayso.gate._serialization import replace_surrogates
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.erasure import lock_thread_and_check_unerased
from sayso.gate._storage.event_log import NewThread, ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.store import Store
from sayso.gate._validation.arguments import convert_arguments_to_json
from sayso.gate.config import AgentConfig
from sayso.gate.errors import NotFound, StoreDamaged
from sayso.gate.events import Turn
from sayso.gate.gate import load_policy
from sayso.gate.learning.repository import GuardRepository
from sayso.gate.review import Decision
from sayso.guard.errors import InputError
from sayso.guard.guard import Guard
from sayso.guard.policy import Policy
from sayso.guard.policy.costs import Costs

_DEFAULT_AUDITOR = "auditor"


def fork(
    store: Store,
    thread: str,
    at: int,
    *,
    decision: Decision | Literal["approve", "reject"] | None = None,
    args: dict[str, Any] | None = None,
    message: str | None = None,
    result: str | None = None,
    policy: Policy | str | Path | None = None,
    costs: Costs | Mapping[str, float] | None = None,
    guard: Guard | str | Path | None = None,
    model: BaseChatModel | Literal["live"] | None = None,
    simulator: Simulator | None = None,
    live_tools: Collection[str] = (),
    follow: bool = False,
    name: str | None = None,
    by: str | None = None,
    agent: ForkHost | None = None,
) -> Turn:
    """Copy a thread up to a step, apply changes, and run the copy until a reply or a review.

    Args:
        store: A store or a `Bundle`.
        thread: The parent thread.
        at: The id of the step to fork at.
        decision: Replaces the decision on the step's call.
        args: Replaces the arguments of the step's call, as if the model had proposed them.
        message: Replaces the text of the step's message.
        result: Replaces the result of the step's call.
        policy: The fork's policy, or its file. At a verdict or a review, the call is checked again.
        costs: Likewise replaces the overall costs that it names. The `notes` of the fork's
            timeline and diff list the calls whose route they did not determine.
        guard: Likewise replaces the guard: a `Guard`, its directory or its stored version.
        model: A chat model, or `"live"` for the agent's. By default, recorded replies are repeated.
        simulator: Given a tool's name and arguments, returns the result of a call that has no
            recorded one, or None.
        live_tools: The agent's tools that really run, under its current policy and guard.
        follow: Also repeat the parent's later decisions and user messages, while they apply.
        name: The fork's thread name. The default is derived from `thread`.
        by: Who creates the fork.
        agent: The agent, which `model="live"` and `live_tools` require.

    Returns:
        The fork's first turn. Its `thread` is the fork's name.

    Raises:
        InputError: The changes conflict, or do not apply to the step.
        NotFound: The thread or the step does not exist, or the thread was erased.
        StoreDamaged: The parent fails verification.
    """
    parent = ThreadLog.read(store, thread)
    if problems := verify_thread(store, thread):
        # A copy would get new digests, which would hide the damage.
        raise StoreDamaged(f"not forked, because of damage in {problems[0]}")
    changes_routing = policy is not None or costs is not None or guard is not None
    by = None if by is None else limits.validate_name("the person's name (by)", by)
    name = f"{thread[:180]}-fork-{secrets.token_hex(3)}" if name is None else name
    live_tools = (live_tools,) if isinstance(live_tools, str) else tuple(live_tools)
    live_model = _resolve_model(model, agent)
    dependencies = resolve_dependencies(agent, name, live_model, simulator)
    if isinstance(decision, str):
        decision = Decision(decision, by or _DEFAULT_AUDITOR)
    if decision is not None and (args is not None or message is not None):
        raise InputError("`decision` cannot be combined with `args` or `message`; use an edit")
    if args is not None and result is not None:
        raise InputError("`args` cannot be combined with `result`; use a `simulator`")
    if live_tools:
        dependencies.require_live_gate(parent.thread.agent, live_tools)
        if changes_routing or follow:
            raise InputError(
                "`live_tools` cannot be combined with `policy`, `costs`, `guard` or `follow`"
            )

    point, results = ForkPoint(parent, at), {}
    decided_call = None if decision is None else point.rewind_to_pending_review()
    if message is not None:
        point.replace_message_text(message)
    if args is not None:
        point.replace_arguments_and_rewind(args, build_thread_mask(store, thread, parent.steps))
    if result is not None:
        text = replace_surrogates(
            limits.validate_text("the result", result, limits.MAX_RESULT_CHARS)
        )
        call = point.rewind_before_execution(has_new_decision=decision is not None)
        results[get_fork_call_id(name, parent, call)] = text
    if decision is None and changes_routing:
        point.rewind_before_verdict()
    if point.rewind_before_open_live_calls(live_tools) and decision is not None:
        raise InputError("a live tool's call gets a new verdict; decide it once the fork pauses")

    settings = _build_settings_and_save_overrides(store, point, policy, costs, guard)
    model_name = get_model_name(live_model) if live_model else None
    settings = settings.model_copy(
        update={"by": by, "results": results, "model": model_name, "live_tools": live_tools}
    )
    with (
        mask_input_errors(store, thread),
        _create_fork_in_transaction(store, name, point, settings) as transaction,
    ):
        if decided_call is not None and decision is not None:
            _apply_new_decision(transaction, parent, decided_call, decision, agent)
    if agent is not None and (live_model or simulator):
        agent.fork_dependencies[name] = dependencies
    loaded_fork = load_fork(store, name, dependencies)
    try:
        turn = loaded_fork.runner.run(name)
        return repeat_parent_inputs(loaded_fork, turn) if follow else turn
    except Exception as error:
        error.add_note(f'The fork is recorded. To continue, resume thread "{name}".')
        raise


def resume_fork(
    store: Store,
    thread: str,
    *,
    agent: ForkHost | None = None,
    model: BaseChatModel | None = None,
    simulator: Simulator | None = None,
    decision: Decision | None = None,
) -> Turn:
    """Continue a fork until a reply or a review.

    Args:
        store: The fork's store.
        thread: The fork's name.
        agent: The agent, if the fork uses its model or has live tools.
        model: The model that was passed to `fork`. It is not stored.
        simulator: The simulator that was passed to `fork`. It is not stored.
        decision: Applied first, to the fork's first pending review.

    Returns:
        The fork's turn.

    Raises:
        InputError: `thread` is not a fork, lacks a dependency, or has no review for `decision`.
    """
    runner = load_fork(store, thread, resolve_dependencies(agent, thread, model, simulator)).runner
    if decision is not None:
        if not (reviews := runner.gate.queue.pending(thread=thread)):
            raise InputError(f'fork "{thread}" has no pending review; fork it again at a review')
        runner.gate.queue.decide(reviews[0].id, decision)
    return runner.run(thread)


def get_call_arguments(store: Store, thread: str, at: int) -> dict[str, Any]:
    """Return the arguments that `fork(args=...)` would replace.

    Args:
        store: A store or a `Bundle`.
        thread: The parent thread.
        at: A step of the call.

    Returns:
        The validated arguments of the call's verdict. Secrets are not masked.
    """
    return ForkPoint(ThreadLog.read(store, thread), at).get_call("the arguments").record.args


def get_inherited_costs(store: Store, thread: str, at: int) -> Costs:
    """Return the costs that `fork(costs=...)` would modify.

    Args:
        store: A store or a `Bundle`.
        thread: The parent thread.
        at: The id of the step to fork at.

    Returns:
        The overall costs of the policy at that step.
    """
    point = ForkPoint(ThreadLog.read(store, thread), at)
    point.rewind_before_verdict()
    return _inherit_settings(store, point)[0].policy.costs


def _resolve_model(
    model: BaseChatModel | str | None, agent: ForkHost | None
) -> BaseChatModel | None:
    """Return the live model that the argument `model` selects, or None for recorded replies."""
    if isinstance(model, str):
        if model != "live":
            raise InputError(f'`model` must be a chat model or "live"; got "{model}"')
        if (model := getattr(agent, "model", None)) is None:
            raise InputError("`model='live'` requires an `agent` that has a model")
    if model is not None and not hasattr(model, "bind_tools"):
        raise InputError(f"the model must be a LangChain chat model, not {type(model).__name__}")
    assert not isinstance(model, str)
    return model


def _inherit_settings(store: Store, point: ForkPoint) -> tuple[AgentConfig, ForkSettings]:
    """Return the configuration of the parent's next verdict, and settings with its guard."""
    parent, copied = point.parent, point.copied_count
    conversation = tuple(point.list_conversation_steps())
    if parent.thread.parent is not None:
        inherited = parse_fork_settings(parent.thread)
        if copied >= inherited.copied:
            settings = inherited.model_copy(update={"copied": copied, "conversation": conversation})
            return store.get_config(inherited.setup), settings
    repository = GuardRepository(store, parent.thread.agent)
    calls = sorted(parent.calls.values(), key=lambda c: (c.step <= copied, abs(c.step - copied)))
    config = store.get_config(calls[0].record.setup) if calls else repository.get_config()
    scored_call = next(filter(was_scored, calls), None)
    guard = scored_call.record.verdict.guard if scored_call else repository.load_state().guard
    return config, ForkSettings(
        copied=copied, conversation=conversation, setup=config.version, guard=guard
    )


def _build_settings_and_save_overrides(
    store: Store,
    point: ForkPoint,
    policy: Policy | str | Path | None,
    costs: Costs | Mapping[str, float] | None,
    guard: Guard | str | Path | None,
) -> ForkSettings:
    """Apply the auditor's overrides to the inherited settings, and store what those refer to."""
    config, settings = _inherit_settings(store, point)
    if policy is not None:
        config = config.copy_with(policy=load_policy(policy))
        config.validate_policy_names()
    if costs is not None:
        config = config.copy_with(policy=config.policy.replace_costs(parse_cost_changes(costs)))
    changes: dict[str, object] = {"setup": config.version, "costs_chosen": costs is not None}
    if guard is not None:
        guard = resolve_guard(store, guard)
        version = GuardRepository(store, point.parent.thread.agent).save_guard(guard)
        changes |= {"guard": version, "guard_chosen": True, "certificate": guard.certificate}
    store.register_config(config, current=False)
    return settings.model_copy(update=changes)


@contextmanager
def _create_fork_in_transaction(
    store: Store, name: str, point: ForkPoint, settings: ForkSettings
) -> Iterator[ThreadTransaction]:
    """Create the fork in a transaction, so that an error in the block leaves no fork behind."""
    parent = point.parent.thread
    new_thread = NewThread(
        agent=parent.agent,
        source=parent.source,
        owner=(parent.owner or settings.by or _DEFAULT_AUDITOR) if settings.live_tools else None,
        parent=parent.id,
        parent_step=point.step,
        fork=settings.model_copy(update={"user": parent.user}).model_dump_json(),
    )
    with begin_thread_transaction(store, name, new_thread) as transaction:
        if transaction.length or transaction.thread.parent != parent.id:
            raise InputError(f'there is already a thread "{name}"; choose another name')
        # An erasure of the parent must either see this fork, or commit first and be seen here.
        if not lock_thread_and_check_unerased(transaction.db, parent.id):
            raise NotFound(f'thread "{parent.id}" was erased')
        copy_parent_log(transaction, point, settings.conversation[-1])
        yield transaction


def _apply_new_decision(
    transaction: ThreadTransaction,
    parent: ThreadLog,
    call: CallHistory,
    decision: Decision,
    agent: ForkHost | None,
) -> None:
    """Apply `decision` to the fork's copy of the parent's `call`."""
    store, db = transaction.store, transaction.db
    limits.validate_name("the person's name (by)", decision.by)
    limits.validate_text("the reason", decision.reason, limits.MAX_REASON_CHARS)
    call_id = get_fork_call_id(transaction.thread.id, parent, call)
    review = get_review(db, get_call(db, call_id).review or "")
    if decision.args is not None:
        mask = build_thread_mask(store, parent.thread.id, parent.steps)
        args = mask.restore_secrets(convert_arguments_to_json(decision.args), review.args)
        decision = replace(decision, args=args)
    tools = RecordedTools(store.get_config(review.setup), agent.gate.tools if agent else None)
    apply_decision(transaction, review, decision, tools)
