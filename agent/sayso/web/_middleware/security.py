"""The outermost middleware: Host and Origin checks, and security headers on every response."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.web import _limits

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """Rejects unknown Host headers (DNS rebinding) and cross-origin state changes.

    The Origin check also protects sign-in, which has no CSRF token yet.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app = app
        self._hosts = {*_LOOPBACK_HOSTS, *(_parse_hostname(host) or host for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._build_rejection(scope) or self._app
        return await app(scope, receive, send_with_headers)

    def _build_rejection(self, scope: Scope) -> JSONResponse | None:
        """Return an error response if the request fails a check, else None."""
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if _parse_hostname(host) not in self._hosts:
            message = "the Host header is not an allowed host name; add it with --allow-host"
            return JSONResponse({"error": message}, 400)
        is_cross_origin = origin is not None and origin.partition("://")[2].lower() != host.lower()
        if is_cross_origin and scope["method"] not in ("GET", "HEAD"):
            return JSONResponse({"error": "a cross-origin request may not change state"}, 403)
        # Starlette enforces this limit on every body, but its error does not state the limit.
        if int(headers.get("content-length", 0)) > _limits.MAX_BODY_BYTES:
            return JSONResponse({"error": _limits.BODY_TOO_LARGE_MESSAGE}, 413)
        return None


def _parse_hostname(host_header: str) -> str | None:
    """Return the lowercase name without the port, or None if `host_header` is malformed."""
    try:
        url = urlsplit(f"//{host_header}")
        _ = url.port
    except ValueError:
        return None
    return url.hostname if url.netloc == host_header and "@" not in host_header else None
