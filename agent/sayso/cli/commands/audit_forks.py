"""`sayso audit fork` and `sayso audit resume`, the audit commands that run a graph."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sayso import audit
from sayso.cli.commands.audit_options import (
    AskCostOption,
    BundleOption,
    EscalateCostOption,
    GuardOption,
    MissCostOption,
    ThreadArgument,
    WrongCostOption,
    collect_costs,
    open_audit_target,
)
from sayso.cli.options import (
    AppOption,
    ByOption,
    JsonOption,
    PolicyOption,
    StoreOption,
    create_option,
    resolve_username,
)
from sayso.cli.target import import_object
from sayso.cli.terminal.audit_views import ForkSummary, print_fork, print_result
from sayso.guard import InputError

if TYPE_CHECKING:
    from sayso.gate import Decision, Store, Turn

ApproveOption = Annotated[bool, typer.Option("--approve", help="Approve the call.")]
RejectOption = Annotated[bool, typer.Option("--reject", help="Reject the call.")]
EditOption = Annotated[
    str | None, create_option("JSON", "Edit the call, changing these arguments.")
]
ReasonOption = Annotated[str, create_option("TEXT", "The decision's reason.")]
ModelOption = Annotated[
    str | None,
    create_option("live|PROVIDER:NAME", "Continue with the model of --app, or this one."),
]
BaseUrlOption = Annotated[str | None, create_option("URL", "The server of that model.")]
SimulatorOption = Annotated[
    str | None,
    create_option("FILE.py:NAME", "A function (tool, args) for calls with no recorded result."),
]


def fork_thread(
    thread: ThreadArgument,
    at: Annotated[int, create_option("STEP", "The step to fork at, as numbered by `show`.")],
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    approve: ApproveOption = False,
    reject: RejectOption = False,
    edit: EditOption = None,
    reason: ReasonOption = "",
    args: Annotated[str | None, create_option("JSON", "Change the proposed arguments.")] = None,
    message: Annotated[str | None, create_option("TEXT", "Replace the step's message.")] = None,
    result: Annotated[str | None, create_option("TEXT", "Replace the call's result.")] = None,
    policy: PolicyOption = None,
    wrong: WrongCostOption = None,
    ask: AskCostOption = None,
    miss: MissCostOption = None,
    escalate: EscalateCostOption = None,
    guard: GuardOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    simulator: SimulatorOption = None,
    live_tool: Annotated[
        list[str] | None, create_option("NAME", "Really run this tool of --app.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Repeat the later decisions and user messages too.")
    ] = False,
    name: Annotated[str | None, create_option("NAME", "The new thread's name.")] = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue from a step in a new thread, with a change. Only a --live-tool really runs."""
    from sayso.agent.audit import fork, get_call_arguments

    with open_audit_target(app, store, bundle) as target:
        if target.agent is None and (live_tool or model == "live"):
            raise InputError("--live-tool and --model live require --app")
        changes_arguments = args is not None or edit is not None
        original_args = get_call_arguments(target.store, thread, at) if changes_arguments else {}
        turn = fork(
            target.store,
            thread,
            at,
            decision=_build_decision(approve, reject, edit, original_args, reason, by),
            args=None if args is None else original_args | _parse_json_object("--args", args),
            message=message,
            result=result,
            policy=policy,
            costs=collect_costs(wrong=wrong, ask=ask, miss=miss, escalate=escalate),
            guard=guard,
            live_tools=live_tool or (),
            follow=follow,
            name=name,
            by=resolve_username(by),
            agent=target.agent,
            **_load_model_and_simulator(model, base_url, simulator),
        )
        print_result(as_json, print_fork, _summarize_fork(target.store, turn))


def resume_forked_thread(
    thread: Annotated[str, typer.Argument(metavar="FORK")],
    app: AppOption = None,
    store: StoreOption = None,
    approve: ApproveOption = False,
    reject: RejectOption = False,
    edit: EditOption = None,
    reason: ReasonOption = "",
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    simulator: SimulatorOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a fork. --approve, --reject or --edit first decides its pending review."""
    from sayso.agent.audit import resume_fork
    from sayso.gate import Queue

    with open_audit_target(app, store) as target:
        if target.agent is None and audit.show(target.store, thread).thread.live_tools:
            raise InputError(f'fork "{thread}" has live tools, so it requires --app')
        reviews = Queue(target.store).pending(thread=thread, limit=1)
        original_args = reviews[0].args if reviews else {}
        turn = resume_fork(
            target.store,
            thread,
            agent=target.agent,
            decision=_build_decision(approve, reject, edit, original_args, reason, by),
            **_load_model_and_simulator(None if model == "live" else model, base_url, simulator),
        )
        print_result(as_json, print_fork, _summarize_fork(target.store, turn))


def _build_decision(
    approve: bool,
    reject: bool,
    edit: str | None,
    original_args: dict[str, Any],
    reason: str,
    by: str | None,
) -> Decision | None:
    from sayso.gate import Decision

    if approve + reject + (edit is not None) > 1:
        raise InputError("give only one of --approve, --reject and --edit")
    if edit is not None:
        args = original_args | _parse_json_object("--edit", edit)
        return Decision("edit", resolve_username(by), reason, args)
    if approve or reject:
        return Decision("approve" if approve else "reject", resolve_username(by), reason)
    return None


def _parse_json_object(flag: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        value = None
    if not isinstance(value, dict):
        raise InputError(f"""{flag} takes a JSON object of new values, like '{{"amount": 5}}'""")
    return value


def _load_model_and_simulator(
    model: str | None, base_url: str | None, simulator: str | None
) -> dict[str, Any]:
    """Return keyword arguments for `fork` and `resume_fork`."""
    options: dict[str, Any] = {"model": model}
    if model is not None and model != "live":
        from sayso.agent.models import load_model

        options["model"] = load_model(model, base_url)
    if simulator is not None:
        options["simulator"] = import_object("--simulator", simulator, default_name="function")
        if not callable(options["simulator"]):
            raise InputError(f"--simulator: {simulator} is not a function")
    return options


def _summarize_fork(store: Store, turn: Turn) -> ForkSummary:
    from sayso.gate import mask_output

    turn = mask_output(store, turn.thread, turn)
    thread = audit.show(store, turn.thread).thread
    return ForkSummary(
        thread=turn.thread,
        parent=thread.parent,
        reply=turn.reply,
        pending=[
            {"id": r.id, "tool": r.tool, "args": r.args, "route": r.route, "p_allow": r.p_allow}
            for r in turn.pending
        ],
        recorded_model=thread.live_model is None,
        kept=store.is_durable,
        diff=audit.diff(store, thread.parent or turn.thread, turn.thread),
    )
