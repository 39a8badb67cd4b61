"""A server process on a free loopback port."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress


@contextmanager
def run_server_process(command, **options):
    """Run `command` with a free port as its last argument. Yield its URL once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    with subprocess.Popen([*command, str(address[1])], start_new_session=True, **options) as server:
        try:
            while not _is_listening(address):
                assert server.poll() is None, f"{command} exited with status {server.returncode}"
                time.sleep(0.1)
            yield "http://{}:{}".format(*address)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def _is_listening(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0
