"""Starts the parts of one process (HTTP server, consumers, periodic tasks), and stops them."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.applications import Starlette
from starlette.routing import BaseRoute

from pabal.alerts.reporter import add_reporter
from pabal.console.routes import console_routes
from pabal.domain.messages import LANES, Lane
from pabal.framework.backends import Backends, open_backends
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.http.routing import application
from pabal.framework.roles import ROLES
from pabal.framework.topics import topics_of
from pabal.framework.wiring import Part, Wiring
from pabal.infra.sql import schema
from pabal.keys.auth import Keyring
from pabal.keys.store import KeyStore
from pabal.server.app import api_routes, open_route_groups
from pabal.server.http import HttpServer
from pabal.server.probes import Probes
from pabal.server.settings_watcher import SettingsWatcher
from pabal.server.stages import STAGES
from pabal.settings import BadSettings, Settings

logger = logging.getLogger(__name__)

_REPORT_DRAIN_EVERY = 20

_RouteFactories = Sequence[Callable[[Wiring], RouteGroup]]


class PartDied(Exception):
    """A consumer, task or worker ended unexpectedly, so the whole process must exit."""


def listen(settings: Settings) -> socket.socket:
    """Open the listening socket. Raises `BadSettings` if the address cannot be used."""
    host, port = settings.host_and_port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadSettings(f"listen: cannot use {settings.listen}: {error.strerror}") from None


async def migrate(settings: Settings, backends: Backends) -> None:
    """Bring the database schema up to date, and create the topics that the settings need."""
    await schema.migrate(backends.database)
    try:
        await backends.log.create_topics(topics_of(settings))
    except ValueError as refusal:
        raise BadSettings(f"{refusal}. `pabal kafka-setup` prints what Pabal needs") from None


@asynccontextmanager
async def open_platform(
    settings: Settings,
    listener: socket.socket,
    roles: Collection[str] = ROLES,
    lanes: Collection[Lane] = LANES,
    extra_routes: _RouteFactories = (),
    watcher: SettingsWatcher | None = None,
) -> AsyncIterator["Platform"]:
    """Open and migrate the back ends, and set up the given roles, ready for `Platform.run`.

    `extra_routes` are served with the API's own. Only the demo has any. Without a `watcher`,
    credentials are never reloaded.
    """
    async with AsyncExitStack() as stack:
        backends = await stack.enter_async_context(open_backends(settings))
        await backends.state.ping()
        await migrate(settings, backends)
        wiring = Wiring(settings, backends, lanes, stack)
        if watcher:
            watcher.add_to(wiring)
        for role, add in STAGES.items():
            if role in roles:
                await add(wiring)
        # A producer that has failed for good says so here, and takes the process down.
        wiring.repeat("intake", 5, backends.intake_log.ping)
        await add_reporter(wiring)
        app = await _app(wiring, extra_routes, api="api" in roles)
        host, port = listener.getsockname()[:2]
        fields = {"listen": f"{host}:{port}", "roles": list(roles), "lanes": list(lanes)}
        logger.info("serving", extra=fields | {"providers": list(settings.providers)})
        yield Platform(app, listener, wiring.parts)


async def _app(wiring: Wiring, extra_routes: _RouteFactories, *, api: bool) -> Starlette:
    routes: list[BaseRoute] = []
    if api:
        keyring = Keyring(KeyStore(wiring.backends.database), wiring.backends.state)
        wiring.stack.push_async_callback(keyring.close)
        await keyring.load()
        groups = await open_route_groups(wiring, keyring)
        groups += [create(wiring) for create in extra_routes]
        routes = [*api_routes(keyring, groups), *console_routes(wiring, keyring, groups)]
    return application([*routes, *Probes(wiring).routes()])


class Platform:
    """The HTTP server and the background parts of one process, which run and stop together."""

    def __init__(self, app: Starlette, listener: socket.socket, parts: dict[str, Part]) -> None:
        self._parts = parts
        self._listener = listener
        self._http = HttpServer(app)

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set or a part dies, and then drain every part.

        Raises `PartDied` if a part ended without being asked to.
        """
        parts = {"http": self._http.serve([self._listener])}
        parts |= {name: stage.run() for name, stage in self._parts.items()}
        tasks = [asyncio.create_task(part, name=name) for name, part in parts.items()]
        stopping = asyncio.create_task(stop.wait())
        try:
            ended, _ = await asyncio.wait([*tasks, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            logger.info("draining")
            stopping.cancel()
            self._http.should_exit = True
            for stage in self._parts.values():
                stage.stop()
            while slow := (await asyncio.wait(tasks, timeout=_REPORT_DRAIN_EVERY))[1]:
                logger.warning("still draining", extra={"parts": [t.get_name() for t in slow]})
        dead = [task for task in tasks if task.cancelled() or task.exception() or task in ended]
        for task in dead:
            cause = None if task.cancelled() else task.exception()
            logger.critical("a part died", extra={"part": task.get_name()}, exc_info=cause)
        if dead:
            raise PartDied(f"{dead[0].get_name()} died; the log above has the cause")
        logger.info("stopped")
