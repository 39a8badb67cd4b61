"""`sayso worker`: resume decided threads, expire reviews and refit."""

import logging
import signal
import threading
from typing import Annotated

import typer

from sayso.cli.options import AppOption, StoreOption, create_command_group
from sayso.cli.target import open_target

app = create_command_group()


@app.command("worker")
def run_worker(
    app: AppOption = None,
    store: StoreOption = None,
    once: Annotated[bool, typer.Option("--once", help="Do what is due now, then exit.")] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Threads run at once.")] = 4,
) -> None:
    """Resume decided threads, expire reviews and refit. Any number of workers may run at once.

    Resuming a thread uses the model and the tools, so it requires --app.
    """
    from sayso.agent.models import describe_model_error
    from sayso.gate import Worker

    target = open_target(app, store)
    logger = logging.getLogger("sayso")
    logger.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.setLevel(logging.INFO)
    if target.agent is None:
        logger.info("With no --app, this worker expires reviews and refits but resumes no thread.")
    worker = Worker(
        target.agent or target.store, concurrency=concurrency, format_error=describe_model_error
    )
    if once:
        typer.echo(f"Threads continued: {worker.run_once()}")
    else:
        stop_event = threading.Event()

        def request_stop(signal_number: int, frame: object) -> None:
            logger.info("Finishing the running tools. A second signal stops immediately.")
            signal.signal(signal_number, signal.SIG_DFL)
            stop_event.set()

        signal.signal(signal.SIGINT, request_stop)
        signal.signal(signal.SIGTERM, request_stop)
        logger.info("Working on %s.", target.store.name)
        worker.run(stop_event)
    target.store.close()
