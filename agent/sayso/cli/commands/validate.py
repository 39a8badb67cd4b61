"""`sayso validate`: check that probabilities are calibrated and thresholds hold."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.commands.guard_options import AgentOption, load_policy, open_guard_manager
from sayso.cli.options import AppOption, JsonOption, PolicyOption, StoreOption, create_command_group
from sayso.cli.output import ProgressBar
from sayso.guard import InputError

if TYPE_CHECKING:
    from sayso.guard import Policy
    from sayso.guard.metrics import Predictions

app = create_command_group()


@app.command("validate")
def validate_predictions(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="CSV or JSON Lines with p_allow and allowed, and optionally thread, weight, tool.",
        ),
    ] = None,
    app: AppOption = None,
    store: StoreOption = None,
    agent: AgentOption = None,
    policy: PolicyOption = None,
    bins: Annotated[int, typer.Option(min=2, max=100, help="Bins for ECE and reliability.")] = 10,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 if a threshold needs more labels.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check that probabilities are calibrated and thresholds hold, in a file or a store.

    Exits 1 if a threshold fails, and 2 if the input cannot be read.
    """
    from sayso.guard import metrics

    selected_policy = load_policy(policy)
    if file and html and html.resolve() == file.resolve():
        raise InputError(f"--html would overwrite {file}; name another file")
    with ProgressBar("Validating"):
        if file and file.suffix.lower() not in (".db", ".sqlite", ".sqlite3"):
            data, source, warning = metrics.read_predictions(file), file.name, None
        else:
            data, stored_policy, source, warning = _load_store_predictions(
                app, str(file) if file else store, agent
            )
            selected_policy = selected_policy if policy else stored_policy
        report = metrics.validate(data, selected_policy, bins=bins)
        report = report.model_copy(update={"warning": warning})
    if html:
        page = metrics.render_html_report(report, data, selected_policy, source)
        html.write_text(page, encoding="utf-8")
    print(report.model_dump_json() if as_json else report)
    if report.status == "fails" or (strict and report.status != "holds"):
        raise typer.Exit(1)


def _load_store_predictions(
    app: str | None, store: str | None, agent: str | None
) -> tuple[Predictions, Policy, str, str | None]:
    from sayso.gate import find_review_warning, load_predictions

    with open_guard_manager(app, store, agent) as manager:
        data = load_predictions(manager.store, manager.agent)
        if data is None:
            raise InputError(
                f"{manager.store.name} has no labelled call that a guard scored; "
                "`sayso guard status` shows what is missing"
            )
        warning = find_review_warning(manager.store, manager.agent)
        return data, manager.repository.get_config().policy, manager.store.name, warning
