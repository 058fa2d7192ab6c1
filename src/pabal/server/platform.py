"""Starts the parts of one process, watches them, and stops them in order."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette

from pabal.api.app import open_app
from pabal.backends import Backends, open_backends
from pabal.consumer import ParallelConsumer
from pabal.domain.messages import LANES, Lane
from pabal.pipeline.chores import Chore
from pabal.pipeline.stages import Part, open_stages
from pabal.pipeline.topics import Topics
from pabal.roles import ROLES
from pabal.settings import BadSettings, Settings

logger = logging.getLogger(__name__)


class PartDied(Exception):
    """A part ended unasked. The process must exit rather than run half alive."""


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host_and_port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadSettings(f"listen: cannot use {settings.listen}: {error.strerror}") from None


async def migrate(settings: Settings, backends: Backends) -> None:
    topics = Topics(settings.topics.prefix).all(
        settings.routes, settings.topics.retention, follow_ups=bool(settings.channels)
    )
    await backends.store.migrate()
    await backends.log.create_topics(topics)


@asynccontextmanager
async def open_platform(
    settings: Settings,
    listener: socket.socket,
    roles: Collection[str] = ROLES,
    lanes: Collection[Lane] = LANES,
) -> AsyncIterator["Platform"]:
    async with AsyncExitStack() as stack:
        backends = await stack.enter_async_context(open_backends(settings))
        await backends.state.ping()
        await migrate(settings, backends)
        stages = await stack.enter_async_context(open_stages(settings, backends, roles, lanes))
        # A producer that has failed for good says so here, and takes the process down.
        stages["intake"] = Chore("intake", 5, backends.intake_log.ping)
        consumers = [stage for stage in stages.values() if isinstance(stage, ParallelConsumer)]
        app = await stack.enter_async_context(
            open_app(settings, backends, consumers, api="api" in roles)
        )
        host, port = listener.getsockname()[:2]
        fields = {"listen": f"{host}:{port}", "roles": list(roles), "lanes": list(lanes)}
        logger.info("serving", extra=fields | {"providers": list(settings.providers)})
        yield Platform(app, listener, stages)


class Platform:
    def __init__(self, app: Starlette, listener: socket.socket, stages: dict[str, Part]) -> None:
        self._stages = stages
        self._listener = listener
        self._http = _HttpServer(app)

    async def run(self, stop: asyncio.Event) -> None:
        """Serves until `stop` is set or a part dies, and drains the rest either way."""
        parts = {"http": self._http.serve([self._listener])}
        parts |= {name: stage.run() for name, stage in self._stages.items()}
        tasks = [asyncio.create_task(part, name=name) for name, part in parts.items()]
        stopping = asyncio.create_task(stop.wait())
        try:
            ended, _ = await asyncio.wait([*tasks, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            logger.info("draining")
            stopping.cancel()
            self._http.should_exit = True
            for stage in self._stages.values():
                stage.stop()
            await asyncio.wait(tasks)
        dead = [task for task in tasks if task.cancelled() or task.exception() or task in ended]
        for task in dead:
            cause = None if task.cancelled() else task.exception()
            logger.critical("a part died", extra={"part": task.get_name()}, exc_info=cause)
        if dead:
            raise PartDied(f"{dead[0].get_name()} died; the log above has the cause")
        logger.info("stopped")


class _HttpServer(uvicorn.Server):
    def __init__(self, app: Starlette) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # Paths hold user ids.
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,  # Past a load balancer's 60 s, so that it closes first.
                timeout_graceful_shutdown=10,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process stops all its parts together.
