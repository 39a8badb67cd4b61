"""`sayso audit`: show, replay, fork and verify recorded threads."""

from pathlib import Path
from typing import Annotated, Any

import typer

import sayso.guard
from sayso import audit, gate
from sayso.cli.commands import audit_forks
from sayso.cli.commands.audit_options import (
    ArgumentOption,
    AskCostOption,
    BundleOption,
    EscalateCostOption,
    ExactOption,
    GuardOption,
    MissCostOption,
    PersonOption,
    RouteOption,
    SinceOption,
    ThreadArgument,
    ToolOption,
    UntilOption,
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
    create_command_group,
    create_option,
    is_stdin_terminal,
    resolve_username,
)
from sayso.cli.output import ProgressBar
from sayso.cli.terminal import audit_views as views
from sayso.guard import InputError, escape_control_characters

app = create_command_group("Show, replay, fork and verify recorded threads.")

ThreadsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[THREAD]...", help="By default, all.")
]
LimitOption = Annotated[int, typer.Option(min=0, max=100_000, help="The maximum number of rows.")]
FullOption = Annotated[bool, typer.Option("--full", help="Do not truncate or fold anything.")]


@app.command("show")
def show_thread(
    thread: Annotated[str | None, typer.Argument(metavar="[THREAD]")] = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    person: PersonOption = None,
    full: FullOption = False,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """Show a thread's timeline, or with no thread list the latest threads."""
    with open_audit_target(app, store, bundle) as target:
        if thread is None:
            threads = audit.threads(target.store, person=person, limit=limit)
            views.print_result(as_json, views.print_threads, threads)
        else:
            timeline = audit.show(target.store, thread)
            views.print_result(as_json, views.print_timeline, timeline, full=full)


@app.command("search")
def search_calls(
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="In the arguments.")] = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    argument: ArgumentOption = None,
    exact: ExactOption = False,
    tool: ToolOption = None,
    person: PersonOption = None,
    route: RouteOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    thread: Annotated[str | None, create_option("NAME", "Only this thread.")] = None,
    forks: Annotated[bool, typer.Option("--forks", help="Include forks.")] = False,
    limit: LimitOption = 50,
    after: Annotated[str | None, create_option("CALL", "Start after this call.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Find calls across threads, newest first."""
    filters: dict[str, Any] = {"text": text, "tool": tool, "person": person, "route": route}
    filters |= {"since": since, "until": until, "thread": thread, "forks": forks}
    filters |= {"argument": argument, "exact": exact}
    with open_audit_target(app, store, bundle) as target:
        page = audit.search(target.store, limit=limit, after=after, **filters)
    views.print_result(as_json, views.print_search_page, page)


@app.command("policy")
def show_policy(
    version: Annotated[
        str | None, typer.Argument(metavar="[VERSION]", help="By default, the latest.")
    ] = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the version of the policy and tools that a verdict names."""
    with open_audit_target(app, store, bundle) as target:
        policy = audit.show_policy(target.store, version)
    views.print_result(as_json, views.print_policy, policy)


@app.command("replay")
def replay_threads(
    threads: ThreadsArgument = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    guard: GuardOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay threads and compare each verdict. Exits with 1 if one diverges.

    With --json, it prints one line for each thread.
    """
    matches = []
    with open_audit_target(app, store, bundle) as target:
        for replay in audit.replay_all(target.store, threads or None, guard):
            views.print_result(as_json, views.print_replay, replay)
            matches.append(replay.matches)
    if len(matches) != 1 and not as_json:
        print(f"{sum(matches):,} of {len(matches):,} threads match.")
    raise typer.Exit(int(not all(matches)))


app.command("fork")(audit_forks.fork_thread)
app.command("resume")(audit_forks.resume_forked_thread)


@app.command("diff")
def diff_threads(
    left: ThreadArgument,
    right: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="Omit it if THREAD is a fork.")
    ] = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    full: FullOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show two threads, or a fork and its parent, side by side from where they diverge."""
    with open_audit_target(app, store, bundle) as target:
        if right is None:
            parent = audit.show(target.store, left).thread.parent
            if parent is None:
                raise InputError(f'thread "{left}" is not a fork; name a thread to compare it with')
            left, right = parent, left
        diff = audit.diff(target.store, left, right)
    views.print_result(as_json, views.print_diff, diff, full=full)


@app.command("whatif")
def reroute_history(
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    policy: PolicyOption = None,
    guard: GuardOption = None,
    wrong: WrongCostOption = None,
    ask: AskCostOption = None,
    miss: MissCostOption = None,
    escalate: EscalateCostOption = None,
    certified: Annotated[
        bool, typer.Option("--certified", help="Assume that every threshold is certified.")
    ] = False,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
) -> None:
    """Route every recorded call again under other costs, rules or another guard."""
    costs = collect_costs(wrong=wrong, ask=ask, miss=miss, escalate=escalate)
    with open_audit_target(app, store, bundle) as target, ProgressBar("Routing") as bar:
        result = audit.whatif(
            target.store,
            policy,
            costs,
            guard,
            certified=certified,
            limit=limit,
            progress=bar.set_completed,
        )
        if costs and not (policy or guard or isinstance(target.store, audit.Bundle)):
            needs = gate.list_certificate_needs(target.store, sayso.guard.Costs(**costs))
            result = result.model_copy(update={"notes": (*needs, *result.notes)})
    views.print_result(as_json, views.print_whatif, result)


@app.command("seal")
def seal_store(
    app: AppOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Print one digest that covers every thread. Keep it outside the store."""
    with open_audit_target(app, store) as target, ProgressBar("Sealing") as bar:
        seal = audit.seal(target.store, bar.set_completed)
    views.print_result(as_json, views.print_seal, seal)


@app.command("verify")
def verify_threads(
    threads: ThreadsArgument = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    head: Annotated[
        str | None, create_option("DIGEST", "A digest from `seal` or `export`.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that no record was changed, removed or reordered. Exits with 1 if one was."""
    with open_audit_target(app, store, bundle) as target, ProgressBar("Verifying") as bar:
        result = audit.verify(
            target.store, head, threads=threads or None, progress=bar.set_completed
        )
    views.print_result(as_json, views.print_verification, result)
    raise typer.Exit(int(not result.ok))


@app.command("export")
def export_threads(
    out: Annotated[
        Path, create_option("FILE", "A bundle (.zip), a report (.html) or a table (.csv).")
    ],
    threads: ThreadsArgument = None,
    app: AppOption = None,
    store: StoreOption = None,
    bundle: BundleOption = None,
    text: Annotated[str | None, create_option("TEXT", "In the arguments.")] = None,
    argument: ArgumentOption = None,
    exact: ExactOption = False,
    tool: ToolOption = None,
    person: PersonOption = None,
    route: RouteOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write threads to a file, with their secrets masked.

    With the filters of `search`, a table has the matching calls, and other files their threads.
    """
    suffix, threads = out.suffix.lower(), threads or None
    if suffix not in (".zip", ".html", ".csv"):
        raise InputError(f"--out must end in .zip, .html or .csv; got {out}")
    filters: audit.SearchFilters = {"text": text, "argument": argument, "exact": exact}
    filters |= {"tool": tool, "person": person, "route": route, "since": since, "until": until}
    result: dict[str, Any] = {"file": str(out)}
    with open_audit_target(app, store, bundle) as target, ProgressBar("Exporting") as bar:
        if suffix == ".zip":
            selected = audit.select_threads(target.store, threads, **filters)
            manifest = audit.export_bundle(target.store, out, selected, bar.set_completed)
            result |= manifest.model_dump()
        else:
            if suffix == ".csv":
                content = audit.calls_csv(target.store, threads, **filters).encode("utf-8-sig")
            else:
                selected = audit.select_threads(target.store, threads, **filters)
                content = audit.report_html(target.store, selected).encode()
            gate.create_private_file(out)
            out.write_bytes(content)
    views.print_result(as_json, views.print_export, result)


@app.command("erase")
def erase_thread(
    thread: ThreadArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: Annotated[str, create_option("TEXT", "The reason, which stays on record.")] = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Permanently erase a thread and its forks, with their labels and precedents."""
    with open_audit_target(app, store) as target:
        summary = audit.show(target.store, thread).summary
        if not yes:
            if not is_stdin_terminal():
                raise InputError("erasing cannot be undone; add --yes to confirm")
            question = f'Permanently erase "{thread}" ({summary}) and its forks?'
            typer.confirm(escape_control_characters(question), abort=True, err=True)
        checkpointer: Any = target.agent and target.agent.graph.checkpointer
        erasure = audit.erase(
            target.store, thread, by=resolve_username(by), reason=reason, checkpointer=checkpointer
        )
    views.print_result(as_json, views.print_erasure, erasure)
