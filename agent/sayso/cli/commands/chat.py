"""`sayso chat`: chat with a guarded agent in the terminal."""

import secrets
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sayso.cli.options import (
    AppOption,
    JudgeOption,
    JudgeUrlOption,
    PolicyOption,
    StoreOption,
    create_command_group,
    create_option,
    get_login_name,
    load_judge_model,
)
from sayso.cli.target import DEFAULT_STORE_PATH, load_agent, resolve_target_options
from sayso.guard import InputError

if TYPE_CHECKING:
    from sayso.agent import GuardedGraph

_API_KEY_HINT = "Put its key in SAYSO_API_KEY: no other key is sent to --base-url."

app = create_command_group()


@app.command("chat")
def run_chat(
    model: Annotated[
        str | None, create_option("PROVIDER:NAME", "The model, as in openai:gpt-5.")
    ] = None,
    base_url: Annotated[
        str | None, create_option("URL", "Your own server. Its key, if any, is in SAYSO_API_KEY.")
    ] = None,
    model_timeout: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS", min=1, max=600, help="Give up on a silent model.  [default: 120]"
        ),
    ] = None,
    judge: JudgeOption = None,
    judge_base_url: JudgeUrlOption = None,
    corpus: Annotated[
        Path | None, create_option("PATH", "Documents, or an index, to search.")
    ] = None,
    mcp: Annotated[Path | None, typer.Option("--mcp", metavar="FILE", help="MCP servers.")] = None,
    scenario: Annotated[
        str | None,
        create_option("refunds|email", "An offline scenario. With no --model it is simulated."),
    ] = None,
    policy: PolicyOption = None,
    app: AppOption = None,
    store: StoreOption = None,
    thread: Annotated[str | None, create_option("NAME", "The thread to start or resume.")] = None,
    user: Annotated[
        str | None, create_option("NAME", "The thread's owner, who cannot decide its escalations.")
    ] = None,
) -> None:
    """Chat with a guarded agent. Asks are answered here, and escalations in `sayso review`."""
    agent_options: dict[str, Any] = {"model": model, "base_url": base_url, "corpus": corpus}
    agent_options |= {"mcp": mcp, "scenario": scenario, "policy": policy}
    agent_options |= {"judge": judge, "judge_base_url": judge_base_url}
    agent_options |= {"model_timeout": model_timeout}
    agent_flags = _format_flags(agent_options)
    if app and agent_flags:
        raise InputError(
            f"--app has its own model, judge, tools and policy; leave out {agent_flags[0]}"
        )
    if base_url and not model:
        raise InputError("--base-url needs --model, set to the model's name on that server")
    # A scenario ignores SAYSO_STORE, so that simulated labels never train that store's guard.
    if scenario:
        store = store or f"sayso-{scenario}.db"
    else:
        resolved_app, store = resolve_target_options(app, store)
        app = None if agent_flags else resolved_app
    if not (app or model or scenario):
        raise InputError(
            "name a model with --model provider:name, or your own agent with --app file.py:agent; "
            "--scenario refunds needs neither"
        )

    from sayso.cli.terminal.chat_session import ChatHints, ChatSession, generate_thread_name
    from sayso.gate.limits import validate_name

    thread = validate_name("--thread", generate_thread_name() if thread is None else thread)
    with ExitStack() as stack:
        agent = stack.enter_context(
            load_agent(app)
            if app
            else _build_agent(stack, store or DEFAULT_STORE_PATH, **agent_options)
        )
        target_flags = ["--app", app] if app else ["--store", agent.store.name]
        hints = ChatHints(
            ["sayso", "chat", *agent_flags, *target_flags, *_format_flags({"user": user})],
            target_flags,
            _API_KEY_HINT if base_url else "",
        )
        _print_banner(agent, thread, scenario)
        owner = user or (get_login_name() if agent.config.policy.reviewers else None)
        raise typer.Exit(ChatSession(agent, thread, owner, hints).run_chat_loop())


def _build_agent(
    stack: ExitStack,
    store: str,
    *,
    model: str | None,
    base_url: str | None,
    model_timeout: int | None,
    judge: str | None,
    judge_base_url: str | None,
    scenario: str | None,
    **paths: Path | None,
) -> GuardedGraph:
    from sayso.agent import Agent, Store
    from sayso.agent.models import load_model

    options: dict[str, Any] = {name: path for name, path in paths.items() if path is not None}
    if model_timeout is not None:
        options["model_timeout_seconds"] = model_timeout
    chat_model = load_model(model, base_url) if model else None
    # A conversation on the user's own server goes to another server only if that is named.
    options["judge"] = load_judge_model(judge, judge_base_url or (base_url if judge else None))
    if scenario:
        from sayso.scenarios import find_scenario

        create_agent = find_scenario(scenario).agent
        return create_agent(stack.enter_context(Store(store)), chat_model, **options)
    assert chat_model is not None
    return Agent(chat_model, store=store, **options)


def _format_flags(options: dict[str, Any]) -> list[str]:
    """Convert the `options` that are not None to command-line arguments."""
    return [
        argument
        for name, value in options.items()
        if value is not None
        for argument in (f"--{name.replace('_', '-')}", str(value))
    ]


def _print_banner(agent: GuardedGraph, thread: str, scenario: str | None) -> None:
    from sayso.cli.terminal.console import SafeConsole
    from sayso.cli.terminal.formatting import build_text, truncate_line
    from sayso.gate import status

    if not (console := SafeConsole(stderr=True)).is_terminal:
        return
    tool_names = ", ".join(agent.config.tools) or "none; add some with --corpus, --mcp or --app"
    fields = {
        "model": agent.config.model,
        "tools": truncate_line(tool_names, 200),
        "guard": status(agent.store, agent.config.agent).headline,
        "thread": f"{thread} in {agent.store.name}",
    }
    if scenario:
        from sayso.scenarios import find_scenario

        tasks = islice(find_scenario(scenario).tasks(secrets.randbits(32)), 3)
        fields["try"] = "\n".join(task.request for task in tasks)
    console.print_wrapped(("sayso chat", "bold"), ("  /help for help, Ctrl-D to leave", "dim"))
    console.print_fields((label, build_text(value)) for label, value in fields.items())
