"""The hook process. It passes one event to the resident process, and prints the reply.

Usage: python -I -S _client.py STATE_DIRECTORY TIMEOUT_SECONDS

It starts twice for each tool call, so it imports only built-in modules unless it must start the
resident process. Any failure gives a message on standard error and a nonzero exit status.
"""

import _socket
import posix
import sys
import time

SOCKET_NAME = "socket"
LOCK_NAME = "lock"
_LOG_NAME = "log"
# -P keeps the project's files off the module path.
_SERVE_ARGUMENTS = ("-P", "-c", "from sayso.cli.main import main; main()", "hook", "serve")


def enter_state_directory(path: str) -> None:
    """Change to `path`, and raise `OSError` unless no other user can open the files in it.

    That authenticates both ends of the socket. Its relative name also has no length limit.
    """
    posix.chdir(path)
    status = posix.stat(".")
    if status.st_uid != posix.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{path} must belong to this user and have mode 700")


def _try_connect() -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(SOCKET_NAME)
    except FileNotFoundError, ConnectionRefusedError:
        connection.close()
        return None
    return connection


def _start_server_and_connect(directory: str, deadline: float) -> _socket.socket:
    import fcntl
    import subprocess
    from contextlib import suppress
    from pathlib import Path

    server = None
    while (connection := _try_connect()) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the resident process did not start; see {directory}/{_LOG_NAME}")
        if server is None:
            with Path(LOCK_NAME).open("a") as lock, suppress(BlockingIOError):
                # The server inherits the lock, so no second one starts until it has exited.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with Path(_LOG_NAME).open("w") as log:
                    server = subprocess.Popen(
                        [sys.executable, *_SERVE_ARGUMENTS, directory],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        pass_fds=[lock.fileno()],
                        start_new_session=True,
                    )
        elif server.poll() is not None:
            last_line = Path(_LOG_NAME).read_text(errors="replace").strip().rpartition("\n")[2]
            raise OSError(last_line.removeprefix("sayso: ") or "the resident process exited")
        time.sleep(0.02)
    return connection


def _exchange_event(directory: str, deadline: float) -> bytes:
    event = sys.stdin.buffer.read()
    enter_state_directory(directory)
    connection = _try_connect() or _start_server_and_connect(directory, deadline)
    connection.settimeout(max(deadline - time.monotonic(), 0.001))
    # The connection stays open, so that the server notices if the host kills this process.
    connection.sendall(b"%d\n%s" % (len(event), event))
    reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    if not reply.endswith(b"\n"):
        raise OSError(f"the resident process did not reply; see {directory}/{_LOG_NAME}")
    if not reply.startswith(b"{"):
        raise OSError(reply.decode().strip())
    return reply


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_exchange_event(sys.argv[1], time.monotonic() + float(sys.argv[2])))
    except OSError as error:
        sys.exit(f"sayso: {error}")
