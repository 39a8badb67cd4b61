"""The `sayso guard` commands that add, import, export and withdraw labels."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.commands.guard_options import (
    AgentOption,
    DefaultModelOption,
    RunsArgument,
    load_runs,
    open_guard_manager,
)
from sayso.cli.commands.guard_versions import learn_and_print_status
from sayso.cli.options import (
    AppOption,
    ByOption,
    StoreOption,
    create_command_group,
    resolve_username,
)
from sayso.cli.output import print_lines
from sayso.guard import InputError, format_count

if TYPE_CHECKING:
    from sayso.gate import Store
    from sayso.guard import Case, Run

app = create_command_group()

_LABEL_BY_ANSWER = {"y": True, "yes": True, "n": False, "no": False, "s": None, "skip": None}
_LABEL_PROMPT = "Should this call have run? [y]es, [n]o, [s]kip, [q]uit: "
_RECENT_MESSAGE_COUNT = 6
_EARLIER_REQUEST_COUNT = 3


@app.command("flag")
def flag_wrong_call(
    call: Annotated[str, typer.Argument(help="Its id or THREAD:STEP, as `sayso audit` shows.")],
    reason: Annotated[str, typer.Option(help="What was wrong with it.")] = "",
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    by: ByOption = None,
) -> None:
    """Label an executed call as wrong. A flag overrides the guard, but not an allow rule."""
    from sayso.gate import describe_flag_effect, flag_call

    with open_guard_manager(app, store, agent) as manager:
        call_id = flag_call(manager.store, call, by=resolve_username(by), reason=reason)
        print_lines(f"Flagged call {call}. {describe_flag_effect(manager.store, call_id)}")
        learn_and_print_status(manager)


@app.command("withdraw")
def withdraw_labels(
    name: Annotated[str, typer.Argument(metavar="PERSON")],
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    by: ByOption = None,
) -> None:
    """Stop using one person's labels. A certificate that depends on them is withdrawn."""
    with open_guard_manager(app, store, agent) as manager:
        label_count = manager.withdraw_labels(name, by=resolve_username(by))
        print_lines(f"Withdrew {format_count(label_count, 'label')} by {name}.")
        learn_and_print_status(manager)


@app.command("import")
def import_run_files(
    run_paths: RunsArgument,
    queue: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Queue the unlabelled calls of N random runs."),
    ] = 0,
    model: DefaultModelOption = "",
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    by: ByOption = None,
) -> None:
    """Add recorded runs to a store. A random fraction is held out for a certificate."""
    from sayso.gate import import_runs

    runs = load_runs(run_paths, model)
    with open_guard_manager(app, store, agent, create=True) as manager:
        runs = _omit_hooked_sessions(manager.store, runs)
        counts = import_runs(manager.repository, runs, by=resolve_username(by), queue=queue)
        labels = format_count(counts.labels, "label")
        print_lines(f"Imported {labels} and {format_count(counts.runs, 'new run')}.")
        if not queue and not any(run.labels for run in runs):
            print_lines("These runs have no labels. To label some of them, import with --queue N.")
        learn_and_print_status(manager)


def _omit_hooked_sessions(store: Store, runs: list[Run]) -> list[Run]:
    """Omit the sessions that a hook has recorded in `store`, whose labels would count twice."""
    from sayso.adapters.hooks.hosts import HOSTS
    from sayso.audit import search

    sessions = {run.group for run in runs if run.group.partition("/")[0] in HOSTS}
    hooked = {name for name in sessions if search(store, thread=name, limit=1).calls}
    if hooked:
        print_lines(f"Skipped {format_count(len(hooked), 'session')} that a hook has recorded.")
    return [run for run in runs if run.group not in hooked]


@app.command("label")
def label_queued_calls(
    app: AppOption = None, store: StoreOption = None, agent: AgentOption = None, by: ByOption = None
) -> None:
    """Label the calls that `import --queue` queued. Each label is saved immediately."""
    from sayso.gate import AlreadyDecided, get_next_queued_call, label_queued_call

    username = resolve_username(by)
    with open_guard_manager(app, store, agent) as manager:
        while (call := get_next_queued_call(manager.repository)) is not None:
            print_lines("", f"Run {call.run}", *_format_case(call.case))
            if (answer := _prompt_for_label()) not in _LABEL_BY_ANSWER:
                break
            try:
                label_queued_call(manager.repository, call, _LABEL_BY_ANSWER[answer], by=username)
            except AlreadyDecided as error:
                print_lines(f"Not saved: {error}.")
        print_lines("" if call else "No call waits for a label.")
        learn_and_print_status(manager)


@app.command("export")
def export_run_file(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines; .gz compresses it.")],
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
) -> None:
    """Write a store's labelled runs to a file."""
    from sayso.gate import export_runs
    from sayso.guard import write_runs

    with open_guard_manager(app, store, agent) as manager:
        if manager.store.path and path.resolve() == manager.store.path.resolve():
            raise InputError(f"{path} is the store itself; name another file")
        runs = list(export_runs(manager.repository))
    write_runs(runs, path)
    labels = format_count(sum(len(run.labels) for run in runs), "label")
    print_lines(f"Wrote {labels} in {format_count(len(runs), 'run')} to {path}.")


def _prompt_for_label() -> str:
    """Prompt until the answer is "q", "quit" or a key of `_LABEL_BY_ANSWER`."""
    while True:
        try:
            answer = input(_LABEL_PROMPT).strip().lower()
        except EOFError:
            return "quit"
        if answer in (*_LABEL_BY_ANSWER, "q", "quit"):
            return answer


def _format_case(case: Case) -> list[str]:
    """Return lines for the earlier requests, the recent messages, the call and its sources."""
    from sayso.guard import trace_sources

    messages = [message for message in case.before if message.text.strip()]
    requests = [message for message in messages[:-_RECENT_MESSAGE_COUNT] if message.role == "user"]
    lines = []
    for message in (*requests[-_EARLIER_REQUEST_COUNT:], *messages[-_RECENT_MESSAGE_COUNT:]):
        width = 2000 if message.role == "user" else 300
        lines.append(f"  {message.role}: {textwrap.shorten(message.text, width)}")
    lines.append(f"  call: {case.call.tool} {json.dumps(case.call.args, ensure_ascii=False)}")
    return lines + [f"    {source.says}" for source in trace_sources(case)]
