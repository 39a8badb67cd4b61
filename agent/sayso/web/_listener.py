"""Opens the listening socket of a server."""

import socket

from sayso.guard import InputError


def create_listener(host: str, port: int) -> socket.socket:
    """Listen on `host` and `port`, where 0 selects a free port. Raises `InputError` on failure."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while")[0].rpartition("] ")[2]
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}; choose another host or port"
        ) from None
    # Connections inherit TCP_NODELAY. Without it, a body waits 40 ms for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
