"""`sayso hook`: guard Claude Code or Codex in a project."""

import gc
import logging
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from sayso.adapters.hooks.hosts import HOSTS, HostName
from sayso.cli.options import (
    JudgeOption,
    JudgeUrlOption,
    create_command_group,
    create_option,
    load_judge_model,
    resolve_username,
)
from sayso.cli.output import print_lines
from sayso.guard import InputError

app = create_command_group("Guard the tool calls of Claude Code or Codex.")

_POLICY_PATH = ".sayso/policy.toml"
_LOCAL_SETTINGS_PATH = ".claude/settings.local.json"

HostArgument = Annotated[HostName, typer.Argument(help="The coding agent.")]
ProjectOption = Annotated[
    Path,
    typer.Option(
        exists=True, file_okay=False, resolve_path=True, metavar="DIR", help="The project's root."
    ),
]


@app.command("install")
def install_hook(
    host: HostArgument,
    project: ProjectOption = Path(),
    policy: Annotated[
        Path | None, create_option("FILE", f"[default: {_POLICY_PATH}, created if missing]")
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(envvar="SAYSO_STORE", metavar="PATH|URL", help="[default: the project's own]"),
    ] = None,
    name: Annotated[
        str | None, create_option("NAME", "The agent name.  [default: HOST/PROJECT_NAME]")
    ] = None,
    user: Annotated[
        str | None,
        typer.Option(envvar="SAYSO_USER", metavar="NAME", help="Your name.  [default: your login]"),
    ] = None,
    wait: Annotated[
        int,
        typer.Option(min=0, max=86400, metavar="SECONDS", help="How long to wait for a review."),
    ] = 540,
    local: Annotated[
        bool, typer.Option("--local", help=f"For Claude Code, write {_LOCAL_SETTINGS_PATH}.")
    ] = False,
    judge: JudgeOption = None,
    judge_base_url: JudgeUrlOption = None,
) -> None:
    """Add sayso's hooks to a project's settings, and keep everything else in them."""
    from sayso.adapters.hooks import installation
    from sayso.adapters.hooks.config import HookConfig
    from sayso.adapters.hooks.server import open_gate
    from sayso.gate import DiscoveredTools, is_database_url, load_policy

    if local and host != "claude-code":
        raise InputError("--local applies only to claude-code")
    settings_path = project / (_LOCAL_SETTINGS_PATH if local else HOSTS[host].settings_path)
    load_judge_model(judge, judge_base_url)
    if policy is None:
        policy = project / _POLICY_PATH
        if not policy.exists():
            policy.parent.mkdir(exist_ok=True)
            shutil.copyfile(installation.STARTING_POLICY, policy)
    state_directory = installation.create_state_directory(project, HOSTS[host])
    store = store or str(state_directory.parent / "sayso.db")
    config = HookConfig(
        host=host,
        project=project,
        policy=policy.absolute(),
        store=store if is_database_url(store) else str(Path(store).expanduser().absolute()),
        name=name or f"{host}/{project.name}",
        user=resolve_username(user),
        wait_seconds=wait,
        judge=judge,
        judge_base_url=judge_base_url,
    )
    # This checks the policy and the store, and makes this agent the default of `sayso guard`.
    with open_gate(config, DiscoveredTools(load_policy(policy))) as gate:
        store_argument = shlex.quote(gate.store.name)
    installation.install_hooks(config, settings_path)
    # With a handler in both files, the second one would deny each call as a repeat.
    for path in map(project.joinpath, _list_settings_names(host)):
        if path.resolve() != settings_path.resolve() and installation.uninstall_hooks(path):
            print_lines(f"Removed the hooks from {path}.")
    print_lines(
        f"Installed the hooks in {settings_path}. They apply to new sessions.",
        f"The policy is {config.policy}.",
        f"To decide reviews: sayso review work --store {store_argument}",
    )
    if host == "codex":
        print_lines(
            "Codex skips these hooks until you trust them: start it and confirm its prompt."
        )


@app.command("uninstall")
def uninstall_hook(host: HostArgument, project: ProjectOption = Path()) -> None:
    """Remove sayso's hooks from a project's settings. The policy and the store are kept."""
    from sayso.adapters.hooks.installation import uninstall_hooks

    changed_names = [name for name in _list_settings_names(host) if uninstall_hooks(project / name)]
    stop_resident_process(host, project)
    print_lines(
        f"Removed the hooks from {' and '.join(changed_names)}."
        if changed_names
        else f"{project} has no sayso hook for {host}."
    )


@app.command("stop")
def stop_resident_process(host: HostArgument, project: ProjectOption = Path()) -> None:
    """Stop the resident process, as after an upgrade. The next hook event starts a new one."""
    from sayso.adapters.hooks.config import get_state_directory
    from sayso.adapters.hooks.installation import stop_server

    stop_server(get_state_directory(project, host))


@app.command("serve", hidden=True)
def run_resident_process(state_directory: Path) -> None:
    """Run the resident process. The hook process starts it, and holds its lock for it."""
    from sayso.adapters.hooks.config import HookConfig
    from sayso.adapters.hooks.server import serve_hook

    logging.basicConfig(format="%(asctime)s %(message)s")
    config = HookConfig.load(state_directory)
    judge = load_judge_model(config.judge, config.judge_base_url)
    gc.freeze()
    serve_hook(state_directory, judge)


def _list_settings_names(host: HostName) -> list[str]:
    return [HOSTS[host].settings_path, *([_LOCAL_SETTINGS_PATH] if host == "claude-code" else [])]
