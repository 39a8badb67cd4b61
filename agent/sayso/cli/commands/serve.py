"""`sayso serve`: the web app."""

import gc
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.options import (
    AppOption,
    JudgeOption,
    JudgeUrlOption,
    PolicyOption,
    StoreOption,
    create_command_group,
    create_option,
    load_judge_model,
)
from sayso.cli.target import open_target, resolve_target_options
from sayso.guard import InputError

app = create_command_group()


@app.command("serve")
def run_server(
    app: AppOption = None,
    store: StoreOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another host name to answer to. May be repeated."),
    ] = None,
    tools: Annotated[
        Path | None, create_option("FILE", "Accept calls of these tools (JSON) from services.")
    ] = None,
    policy: PolicyOption = None,
    name: Annotated[str, typer.Option(help="The agent name of the services' calls.")] = "http",
    judge: JudgeOption = None,
    judge_base_url: JudgeUrlOption = None,
) -> None:
    """Start the web app: the review queue, chat, audit and guard pages, and their API.

    With --app it has chat, and continues each thread that is decided. With only a store, it records
    decisions and leaves the threads to their agent or to `sayso worker`. With --tools, it also
    checks the calls that other programs submit over HTTP, under --policy.
    """
    from sayso.adapters.http import SOURCE, read_tool_file
    from sayso.gate import Gate
    from sayso.web import serve

    if (policy or judge) and not tools:
        raise InputError("--policy and --judge apply to the calls of services, and require --tools")
    definitions = read_tool_file(tools) if tools else None
    # A named store must exist, because a mistyped path would otherwise show an empty queue.
    may_create = tools is not None or not any(resolve_target_options(app, store))
    target = open_target(app, store, create=may_create)
    with target.store, ExitStack() as stack:
        gate = None
        if definitions is not None:
            gate = Gate(
                definitions,
                policy=policy,
                store=target.store,
                name=name,
                source=SOURCE,
                judge=load_judge_model(judge, judge_base_url),
            )
            stack.enter_context(gate).learner.warm_up()
        if target.agent is not None:
            target.agent.learner.warm_up()
        _tune_interpreter_for_latency()
        serve(
            target.agent or target.store,
            gate=gate,
            host=host,
            port=port,
            allow_hosts=allow_host or (),
        )


def _tune_interpreter_for_latency() -> None:
    """Apply process-wide latency settings. Call it after the heavy imports."""
    # A request releases the GIL at each query, and a running graph would then hold it for 5 ms.
    sys.setswitchinterval(0.0005)
    # Full collections no longer traverse the objects that exist now.
    gc.freeze()
