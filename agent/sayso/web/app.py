"""The ASGI application."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.concurrency import contextmanager_in_threadpool
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from sayso.agent import GuardedGraph
from sayso.gate import Gate, Store
from sayso.web import _limits
from sayso.web._api import audit, auth, calls, chat, forks, grants, guard, health, reviews
from sayso.web._auth.rate_limit import RateLimitedAuthenticator
from sayso.web._context import AppContext
from sayso.web._errors import add_error_handlers
from sayso.web._metrics import RequestTimingMiddleware, StoreCollector
from sayso.web._middleware.security import SecurityMiddleware
from sayso.web._pages import audit as audit_pages
from sayso.web._pages import auth as auth_pages
from sayso.web._pages import chat as chat_pages
from sayso.web._pages import grants as grant_pages
from sayso.web._pages import guard as guard_pages
from sayso.web._pages import queue as queue_pages

_API_MODULES = (reviews, grants, calls, chat, audit, forks, guard, auth, health)
_PAGE_MODULES = (queue_pages, grant_pages, chat_pages, audit_pages, guard_pages, auth_pages)


def create_app(
    target: GuardedGraph | Store, *, gate: Gate | None = None, hosts: Collection[str] = ()
) -> FastAPI:
    """Create the web app.

    Args:
        target: The agent to serve. With only a store, the app has no chat and resumes no thread.
        gate: Checks the calls that services submit. It must use the store of `target`.
        hosts: The host names to accept, in addition to the loopback names.

    Returns:
        The ASGI application.
    """
    context = AppContext(target, gate)

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = (
            context.chat_runner.run_worker_in_background() if context.chat_runner else nullcontext()
        )
        maintenance = calls.maintain_gate_in_background(gate) if gate else nullcontext()
        async with contextmanager_in_threadpool(worker), maintenance:
            yield

    app = FastAPI(
        title="sayso",
        summary="Review, chat with and audit a guarded agent.",
        version=version("sayso"),
        openapi_url=None,
        redirect_slashes=False,
        lifespan=run_lifespan,
    )
    app.state.context = context
    app.state.authenticator = RateLimitedAuthenticator(context.tokens)
    app.state.metrics = CollectorRegistry()
    app.state.metrics.register(StoreCollector(context.store))
    for module in _PAGE_MODULES:
        app.include_router(module.router, include_in_schema=False)
    for module in _API_MODULES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("sayso.web", "static")]), "static")
    add_error_handlers(app)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=_limits.MAX_BODY_BYTES)
    app.add_middleware(RequestTimingMiddleware, registry=app.state.metrics)
    app.add_middleware(SecurityMiddleware, hosts=hosts)
    return app
