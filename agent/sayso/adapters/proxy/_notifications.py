"""Forwards list changes and resource updates, between servers and clients of any revision."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from mcp import MCPError, types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.adapters.mcp import ServerSession
from sayso.adapters.proxy._clients import RequestContext, get_session_id
from sayso.adapters.proxy._passthrough import Passthrough

log = logging.getLogger("sayso")

MAX_WATCHED_RESOURCES = 1_000
_MAX_BUFFERED_EVENTS = 1_024


class NotificationForwarder:
    """A resource stays subscribed on its server once any client has asked for its updates."""

    def __init__(self, sessions: Sequence[ServerSession[Any]], passthrough: Passthrough) -> None:
        self._passthrough, self._bus = passthrough, InMemorySubscriptionBus()
        self._listen = ListenHandler(self._bus)
        self._uris_by_session: dict[str, set[str]] = {}
        self._watched_uris: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        for session in sessions:
            session.on_event = self._bus.publish

    async def listen(
        self, context: RequestContext, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        for uri in params.notifications.resource_subscriptions or ():
            await self._watch_resource(uri)
        return await self._listen(context, params)

    async def subscribe(
        self, context: RequestContext, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        await self._watch_resource(params.uri)
        self._uris_by_session.setdefault(get_session_id(context), set()).add(params.uri)
        return types.EmptyResult()

    async def unsubscribe(
        self, context: RequestContext, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        self._uris_by_session.get(get_session_id(context), set()).discard(params.uri)
        return types.EmptyResult()

    async def forward_to_session(self, context: RequestContext, _: object) -> None:
        """Send events to a client of an earlier revision, until its session ends."""
        session_id, events = (
            get_session_id(context),
            asyncio.Queue[ServerEvent](_MAX_BUFFERED_EVENTS),
        )
        uris = self._uris_by_session.setdefault(session_id, set())
        unsubscribe = self._bus.subscribe(events.put_nowait)
        try:
            while True:
                event = await events.get()
                if not isinstance(event, ResourceUpdated) or event.uri in uris:
                    await context.session.send_notification(event_to_notification(event, {}))
        finally:
            unsubscribe()
            self._uris_by_session.pop(session_id, None)

    async def _watch_resource(self, uri: str) -> None:
        if uri in self._watched_uris:
            return
        if len(self._watched_uris) >= MAX_WATCHED_RESOURCES:
            message = f"the proxy already watches {MAX_WATCHED_RESOURCES:,} resources"
            raise MCPError(types.INVALID_REQUEST, message)
        for session in await self._passthrough.find_resource_servers(uri):
            if not session.has_capability("resources", "subscribe"):
                continue
            if session.client.session.protocol_version in MODERN_PROTOCOL_VERSIONS:
                subscribed = asyncio.Event()
                self._tasks.append(asyncio.create_task(_relay_updates(session, uri, subscribed)))
                await subscribed.wait()
            else:
                request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))
                await session.client.session.send_request(request, types.EmptyResult)
        self._watched_uris.add(uri)


async def _relay_updates(session: ServerSession[Any], uri: str, subscribed: asyncio.Event) -> None:
    try:
        async with session.client.listen(resource_subscriptions=[uri]) as subscription:
            subscribed.set()
            async for event in subscription:
                await session.dispatch_event(event)
    except Exception as error:
        log.warning('Lost the updates of %r from the MCP server "%s": %r', uri, session.name, error)
    finally:
        subscribed.set()
