"""`sayso demo`: an offline demonstration on the refunds scenario."""

from typing import Annotated

import typer

from sayso.cli.options import create_command_group, create_option, is_stdin_terminal

app = create_command_group()


@app.command("demo")
def run_demo(
    yes: Annotated[bool, typer.Option("--yes", help="Never prompt.")] = False,
    store: Annotated[
        str | None, create_option("PATH|URL", "The store to create.  [default: sayso-demo.db]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the simulated requests.")] = 0,
    web: Annotated[bool, typer.Option("--web", help="Then open the web app on it.")] = False,
) -> None:
    """Train and certify a guard, starting from an empty store. Needs no API key or network.

    It replaces the store of an earlier demo, and never any other file.
    """
    from sayso.cli.terminal.console import SafeConsole

    console = SafeConsole()
    console.print_wrapped(("sayso demo", "bold"), "  The refunds desk of an outdoor shop")
    console.print_wrapped(
        ("The agent, the judge and the reviewer are simulated. The rest is real.", "dim")
    )
    with console.show_spinner("Opening an empty store"):
        from sayso.cli.terminal.demo_runner import DemoRunner
        from sayso.scenarios import REFUNDS, ScenarioSimulation
        from sayso.scenarios.demo import DEFAULT_STORE_PATH, create_demo_agent, create_demo_store

        demo_store = create_demo_store(store or DEFAULT_STORE_PATH)
        simulation = ScenarioSimulation(REFUNDS, create_demo_agent(demo_store, learn=False), seed)
    with demo_store:
        is_interactive = not yes and console.is_terminal and is_stdin_terminal()
        DemoRunner(simulation, console, is_interactive=is_interactive).run_all_stages()
        if web:
            from sayso.web import serve

            console.print_line()
            serve(create_demo_agent(demo_store), open_browser=True, reset_admin_token=True)
