"""`sayso proxy`: a guarded MCP server in front of other MCP servers."""

import math
import os
import sys
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import (
    ByOption,
    JudgeOption,
    JudgeUrlOption,
    PolicyOption,
    StoreOption,
    create_command_group,
    create_option,
    load_judge_model,
    resolve_username,
)
from sayso.cli.target import DEFAULT_STORE_PATH
from sayso.guard import InputError

if TYPE_CHECKING:
    from sayso.adapters.proxy import Proxy, ProxyUser
    from sayso.web import Tokens

app = create_command_group()


@app.command("proxy")
def run_proxy(
    mcp: Annotated[Path, create_option("FILE", "The mcpServers file of the servers to guard.")],
    policy: PolicyOption = None,
    store: StoreOption = None,
    by: ByOption = None,
    name: Annotated[
        str | None, create_option("NAME", "Learn apart from other proxies on this store.")
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="How long a request waits for the queue.  [default: no limit]",
        ),
    ] = None,
    judge: JudgeOption = None,
    judge_base_url: JudgeUrlOption = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve HTTP and not stdio. 0 takes any free port."),
    ] = None,
    host: Annotated[
        str | None, create_option("ADDRESS", "The address to listen on.  [default: 127.0.0.1]")
    ] = None,
    allow_host: Annotated[
        list[str] | None, create_option("NAME", "Another host name to answer to. May be repeated.")
    ] = None,
    require_token: Annotated[
        bool, typer.Option("--require-token", help="Require a token on loopback too.")
    ] = False,
) -> None:
    """Serve the servers of an mcpServers file as one MCP server, and guard their tool calls."""
    if port is None and (host or allow_host or require_token):
        raise InputError("--host, --allow-host and --require-token apply to HTTP; add --port")
    if find_spec("mcp") is None:
        raise InputError(
            'the proxy needs the mcp extra: pip install ".[mcp]" in your clone of sayso'
        )
    from sayso.adapters.proxy import Proxy

    proxy = Proxy(
        mcp,
        user=resolve_username(by),
        policy=policy,
        name=name,
        wait_seconds=math.inf if wait is None else wait,
        store=store or os.environ.get("SAYSO_STORE") or DEFAULT_STORE_PATH,
        judge=load_judge_model(judge, judge_base_url),
    )
    with proxy, suppress(KeyboardInterrupt):
        if port is None:
            proxy.serve_stdio()
        else:
            _serve_http(proxy, host or "127.0.0.1", port, allow_host or [], require_token)


def _serve_http(
    proxy: Proxy, host: str, port: int, allowed_hosts: list[str], require_token: bool
) -> None:
    from sayso.web import Tokens, create_listener

    with create_listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        hostname = "127.0.0.1" if ip_address(address).is_unspecified else host
        hostname = f"[{hostname}]" if ":" in hostname else hostname
        is_remote = bool(allowed_hosts) or not ip_address(address).is_loopback
        authenticate = None
        if require_token or is_remote:
            authenticate = partial(_find_token_user, Tokens(proxy.gate.store))
        stopped = proxy.start_http(
            listener, hosts=[hostname, *allowed_hosts], authenticate=authenticate
        )
        lines = [f"sayso is serving MCP at http://{hostname}:{port}/mcp (Ctrl-C stops it)."]
        if authenticate:
            lines.append("Each client needs a bearer token: sayso token create NAME --role user")
        if is_remote:
            lines.append("This server speaks plain HTTP: put it behind a proxy that adds TLS.")
        print("\n".join(lines), file=sys.stderr, flush=True)
        try:
            stopped.result()
        finally:
            # The server must stop before its socket closes.
            proxy.close()


def _find_token_user(tokens: Tokens, secret: str) -> ProxyUser | None:
    from sayso.adapters.proxy import ProxyUser

    principal = tokens.find_principal(secret)
    if principal is None or not (
        principal.has_permission("chat") or principal.has_permission("submit")
    ):
        return None
    return ProxyUser(principal.name, may_decide=principal.has_permission("decide"))
