"""`sayso review`: list, show and decide pending reviews."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperGroup

from sayso.cli.options import (
    AppOption,
    ByOption,
    JsonOption,
    StoreOption,
    create_command_group,
    create_option,
    get_login_name,
)
from sayso.guard import InputError, format_count

if TYPE_CHECKING:
    from sayso.cli.terminal.review_commands import Filters, ReviewCommands


class _DefaultListGroup(TyperGroup):
    """Runs `list` if the arguments name no command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The command may follow the target, as in `sayso review --store desk.db list`.
        if args[:1] in (["--store"], ["--app"]) and args[2:3] and args[2] in self.commands:
            args = [args[2], *args[:2], *args[3:]]
        lacks_command = not args or (args[0].startswith("-") and args[0] != "--help")
        return super().parse_args(ctx, ["list", *args] if lacks_command else args)


app = create_command_group("List, show and decide pending reviews.")
app.info.cls = _DefaultListGroup

IdArgument = Annotated[str, typer.Argument(metavar="REVIEW", help="A review's id.")]
IdsArgument = Annotated[list[str], typer.Argument(metavar="REVIEW...", help="Ids of reviews.")]
OptionalIdsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[REVIEW]...", help="Ids of reviews.")
]
AllOption = Annotated[
    bool, typer.Option("--all", help="Every pending call that the filters match.")
]
YesOption = Annotated[bool, typer.Option("--yes", help="With --all, skip the confirmation.")]
RememberOption = Annotated[
    Literal["thread", "always", "everyone"] | None,
    typer.Option(help="Give a grant for this thread, for all of your threads, or for everyone."),
]
ReasonOption = Annotated[str, create_option("TEXT", "The reason, which is recorded.")]
RouteOption = Annotated[str | None, create_option("ask|escalate", "Only this route.")]
ToolOption = Annotated[str | None, create_option("NAME", "Only calls of this tool.")]
ThreadOption = Annotated[str | None, create_option("NAME", "Only this thread.")]
AssigneeOption = Annotated[str | None, create_option("NAME", "Only this person's claims.")]


def _open_review_commands(
    app: str | None, store: str | None, as_json: bool = False
) -> ReviewCommands:
    from sayso.cli.terminal.review_commands import ReviewCommands

    return ReviewCommands(app, store, as_json=as_json)


@app.command("list")
def list_reviews(
    app: AppOption = None,
    store: StoreOption = None,
    route: RouteOption = None,
    tool: ToolOption = None,
    thread: ThreadOption = None,
    assignee: AssigneeOption = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="The page size.")] = 50,
    after: Annotated[str | None, create_option("REVIEW", "Start after this review.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the pending reviews, by expected cost and age. This is the default."""
    filters = {"route": route, "tool": tool, "thread": thread, "assignee": assignee}
    _open_review_commands(app, store, as_json).print_pending_reviews(filters, limit, after)


@app.command("show")
def show_review(
    review_id: IdArgument,
    app: AppOption = None,
    store: StoreOption = None,
    full: Annotated[
        bool, typer.Option("--full", help="Add the conversation; truncate nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a review with its evidence."""
    _open_review_commands(app, store, as_json).show_review(review_id, full=full)


@app.command("work")
def work_queue(
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    route: RouteOption = None,
    tool: ToolOption = None,
    thread: ThreadOption = None,
    assignee: AssigneeOption = None,
) -> None:
    """Decide reviews one at a time, choosing with one key and confirming with Ctrl-Y."""
    filters = {"route": route, "tool": tool, "thread": thread, "assignee": assignee}
    _open_review_commands(app, store).work_queue(filters, by)


@app.command("approve")
def approve_reviews(
    review_ids: OptionalIdsArgument = None,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    remember: RememberOption = None,
    wide: Annotated[
        bool, typer.Option("--wide", help="Remember the wide scope that `review show` prints.")
    ] = False,
    hours: Annotated[float | None, create_option("N", "End the grant after N hours.")] = None,
    match_all: AllOption = False,
    route: RouteOption = None,
    tool: ToolOption = None,
    thread: ThreadOption = None,
    assignee: AssigneeOption = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Approve calls unchanged."""
    from sayso.gate import Decision

    if (wide or hours is not None) and remember is None:
        raise InputError("--wide and --hours require --remember")
    if wide and match_all:
        raise InputError("--wide requires the ids of reviews whose wide scope you have read")
    filters = {"route": route, "tool": tool, "thread": thread, "assignee": assignee}
    _validate_selection("approve", review_ids, filters, match_all=match_all)
    commands = _open_review_commands(app, store, as_json)
    decision = Decision(
        "approve",
        by or get_login_name(),
        reason,
        remember=remember,
        scope="wide" if wide else "exact",
        remember_seconds=None if hours is None else 3600 * hours,
    )
    review_ids = review_ids or commands.expire_and_select_approval_reviews(
        filters, "approve", confirm=not yes
    )
    commands.apply_decision(review_ids, decision)


@app.command("reject")
def reject_reviews(
    review_ids: OptionalIdsArgument = None,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    match_all: AllOption = False,
    route: RouteOption = None,
    tool: ToolOption = None,
    thread: ThreadOption = None,
    assignee: AssigneeOption = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Reject calls. The model is told the reason."""
    filters = {"route": route, "tool": tool, "thread": thread, "assignee": assignee}
    _validate_selection("reject", review_ids, filters, match_all=match_all)
    commands = _open_review_commands(app, store, as_json)
    review_ids = review_ids or commands.expire_and_select_approval_reviews(
        filters, "reject", confirm=not yes
    )
    commands.decide_reviews(review_ids, "reject", by, reason)


def _validate_selection(
    action: str, review_ids: list[str] | None, filters: Filters, *, match_all: bool
) -> None:
    if match_all == bool(review_ids):
        raise InputError(f"name the reviews to {action}, or give --all, but not both")
    if not match_all and any(value is not None for value in filters.values()):
        raise InputError("--route, --tool, --thread and --assignee require --all")


@app.command("edit")
def edit_review(
    review_id: IdArgument,
    changes: Annotated[
        list[str],
        typer.Argument(metavar="NAME=VALUE...", help="New values, or one JSON object of them."),
    ],
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    remember: RememberOption = None,
    as_json: JsonOption = False,
) -> None:
    """Approve a call with some arguments changed."""
    _open_review_commands(app, store, as_json).edit_review(review_id, changes, by, reason, remember)


@app.command("answer")
def answer_question(
    review_id: IdArgument,
    text: Annotated[
        str, typer.Argument(metavar="ANSWER", help="Text, or json: followed by a JSON value.")
    ],
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a tool's question."""
    _open_review_commands(app, store, as_json).answer_question(review_id, text, by)


@app.command("cancel")
def cancel_reviews(
    review_ids: IdsArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
) -> None:
    """Cancel calls that have not started, pending or approved."""
    commands, by = _open_review_commands(app, store, as_json), by or get_login_name()
    cancel = partial(commands.service.cancel, by=by, reason=reason)
    commands.update_reviews(review_ids, cancel, f"cancelled by {by}")


@app.command("pass-up")
def escalate_reviews(
    review_ids: IdsArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
) -> None:
    """Escalate asks to the reviewers."""
    commands, by = _open_review_commands(app, store, as_json), by or get_login_name()
    commands.update_reviews(review_ids, partial(commands.service.pass_up, by=by, reason=reason))


@app.command("claim")
def claim_reviews(
    review_ids: IdsArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    minutes: Annotated[int, typer.Option(min=1, max=10**5, help="The duration.")] = 15,
    as_json: JsonOption = False,
) -> None:
    """Claim reviews, so that nobody else can decide them."""
    commands, by = _open_review_commands(app, store, as_json), by or get_login_name()
    claim = partial(commands.service.claim, by=by, seconds=60 * minutes)
    description = f"claimed by {by} for {format_count(minutes, 'minute')}"
    commands.update_reviews(review_ids, claim, description)


@app.command("release")
def release_reviews(
    review_ids: IdsArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Release claimed reviews."""
    commands, by = _open_review_commands(app, store, as_json), by or get_login_name()
    commands.update_reviews(review_ids, partial(commands.service.release, by=by), "released")


@app.command("mark-done")
def mark_calls_done(
    review_ids: IdsArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    result: Annotated[str, create_option("TEXT", "The result that the model receives.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Resolve an unknown outcome: the call did take effect."""
    _open_review_commands(app, store, as_json).decide_reviews(review_ids, "done", by, result)


@app.command("run-again")
def rerun_calls(
    review_ids: IdsArgument,
    app: AppOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
) -> None:
    """Resolve an unknown outcome: run the call once more."""
    _open_review_commands(app, store, as_json).decide_reviews(review_ids, "rerun", by, reason)
