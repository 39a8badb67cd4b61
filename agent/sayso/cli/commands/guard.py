"""`sayso guard`, with its commands that read run files: fit, score and simulate."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.commands import guard_labels, guard_versions
from sayso.cli.commands.guard_options import (
    DefaultModelOption,
    GuardDirectoryArgument,
    RunsArgument,
    load_policy,
    load_runs,
)
from sayso.cli.options import JsonOption, PolicyOption, create_command_group, create_option
from sayso.cli.output import ProgressBar, print_lines
from sayso.guard import format_count, format_percent

app = create_command_group("Fit, score, simulate and inspect guards.")
app.add_typer(guard_versions.app)
app.add_typer(guard_labels.app)

SeedOption = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random choice.")]


@app.command("fit")
def fit_guard(
    run_paths: RunsArgument,
    out: Annotated[Path, create_option("DIR", "The output directory.")],
    policy: PolicyOption = None,
    model: DefaultModelOption = "",
    seed: SeedOption = 0,
) -> None:
    """Fit a guard on labelled runs, and certify it on held-out groups."""
    from sayso.guard import Guard, compute_min_thread_count

    loaded_policy = load_policy(policy)
    with ProgressBar("Fitting"):
        runs = load_runs(run_paths, model)
        guard = Guard.fit(runs, loaded_policy, seed=seed)
    guard.save(out)
    labels = format_count(sum(len(run.labels) for run in runs), "label")
    print_lines(
        f"Saved guard {guard.version} in {out}, from {labels} in {format_count(len(runs), 'run')}."
    )
    if guard.certificate is None:
        limit = loaded_policy.get_wrong_act_limit("")
        print_lines(
            "It has no certificate, so it will ask and escalate but not act. A limit of "
            f"{format_percent(limit)} takes at least {compute_min_thread_count(limit):,} held-out "
            "runs in which the guard is sure and right, and more for each mistake."
        )
        return
    print_lines(*guard.certificate.describe_scopes())
    if guard.certificate.models == ("",):
        print_lines(
            "The runs name no agent model. To use it with a live agent, fit with --model NAME."
        )


@app.command("score")
def score_runs(
    guard_directory: GuardDirectoryArgument,
    run_paths: RunsArgument,
    policy: PolicyOption = None,
    model: DefaultModelOption = "",
) -> None:
    """Print p_allow and the route of every call, as JSON Lines."""
    from sayso.guard import Guard, list_call_keys

    guard, loaded_policy = Guard.open(guard_directory), load_policy(policy)
    for run in load_runs(run_paths, model):
        verdicts = guard.evaluate_cases(run.cases(), run.model, loaded_policy)
        for key, verdict in zip(list_call_keys(run.messages), verdicts, strict=True):
            row = {"run": run.id, "call": key, "p_allow": verdict.p_allow, "route": verdict.route}
            print(json.dumps(row))


@app.command("simulate")
def simulate_runs(
    run_paths: RunsArgument,
    seed: SeedOption = 0,
    policy: PolicyOption = None,
    plot: Annotated[Path | None, create_option("FILE.svg", "Plot interruptions over time.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the learning loop from a cold start, deciding reviews from the runs' labels."""
    from sayso.guard import simulate_learning

    runs, loaded_policy = load_runs(run_paths), load_policy(policy)
    with ProgressBar("Simulating", len(runs)) as bar:
        result = simulate_learning(runs, loaded_policy, seed=seed, advance=bar.advance)
    if as_json:
        print(result.model_dump_json(exclude={"asked"}))
    else:
        print_lines(str(result))
    if plot:
        from sayso.guard.metrics.plots import interruptions_plot

        plot.write_text(interruptions_plot(result.asked, marks=result.marks), encoding="utf-8")
