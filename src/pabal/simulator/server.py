"""One simulated vendor on a loopback port, with the controls that tests use."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from pabal.simulator import faults
from pabal.simulator.connection import Peer, SimulatedConnection
from pabal.simulator.credentials import HOST
from pabal.simulator.oauth import ACCESS_TOKEN_LIFE
from pabal.simulator.record import Counts, Received
from pabal.simulator.responder import BaseResponder


class Simulator:
    """Serves one vendor, exposes what it received, and accepts injected faults.

    Use it on the event loop that serves it. Nothing here blocks.
    """

    def __init__(self, responder: BaseResponder) -> None:
        self.name = responder.vendor.name
        self.protocols = responder.vendor.protocols
        self.port = 0
        self._responder = responder
        self._connections: set[Peer] = set()

    @property
    def url(self) -> str:
        return f"https://{HOST}:{self.port}"

    @property
    def received(self) -> list[Received]:
        """Return the live record of the latest recipients received, oldest first."""
        return self._responder.record.received

    @property
    def counts(self) -> Counts:
        return self._responder.record.counts

    @property
    def open_connections(self) -> int:
        return len(self._connections)

    def inject(self, fault: faults.Fault) -> None:
        """Apply a fault at once. Raises `ValueError` if it is invalid or does not apply."""
        # Constructors check nothing; converting does.
        self._apply(msgspec.convert(msgspec.to_builtins(fault), faults.Fault))

    def _apply(self, fault: faults.Fault) -> None:
        responder = self._responder
        needs_oauth = isinstance(fault, faults.FailTokenEndpoint | faults.AccessTokenLife)
        if needs_oauth and responder.vendor.token_path is None:
            raise ValueError(f"{responder.vendor.name} has no token endpoint")
        if isinstance(fault, faults.TextFault):
            raise ValueError(f"{type(fault).__name__} does not apply to {responder.vendor.name}")
        match fault:
            case faults.FailTokenEndpoint():
                responder.token_faults.add(fault)
            case faults.RequestFault():
                responder.send_faults.add(fault)
            case faults.Latency():
                responder.latency = fault
            case faults.DeadTokens():
                dead_at = time.time() if fault.at is None else fault.at
                responder.vendor.dead_tokens.update(dict.fromkeys(fault.tokens, dead_at))
            case faults.ExpireCredentials():
                responder.vendor.expire_credentials(time.time())
            case faults.AccessTokenLife():
                responder.access_token_life = fault.seconds
            case faults.StreamLimit():
                self._limit_streams(fault.streams)
            case _:
                self._apply_to_connections(fault)

    def heal(self) -> None:
        """End every fault but latency. What has hung, gone silent or expired stays so."""
        responder = self._responder
        responder.send_faults.clear()
        responder.token_faults.clear()
        responder.vendor.dead_tokens.clear()
        responder.access_token_life = ACCESS_TOKEN_LIFE
        self._limit_streams(responder.vendor.stream_limit)

    @asynccontextmanager
    async def serving(self, port: int, tls: ssl.SSLContext) -> AsyncIterator[None]:
        """Listen on the port while entered. Leaving cuts the open connections."""
        server = await self._listen(port, tls)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            while self._connections:
                self._apply_to_connections(faults.DropConnections())
                await asyncio.sleep(0)

    async def _listen(self, port: int, tls: ssl.SSLContext) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(
            lambda: SimulatedConnection(self._responder, self._connections),
            HOST,
            port,
            ssl=tls,
            backlog=1024,
        )

    def _limit_streams(self, limit: int) -> None:
        self._responder.stream_limit = limit
        for connection in list(self._connections):
            connection.announce_stream_limit()

    def _apply_to_connections(self, fault: faults.ConnectionFault) -> None:
        for connection in list(self._connections):
            match fault:
                case faults.GoAway():
                    connection.go_away(fault.last_stream_id, fault.reason)
                case faults.Silence():
                    connection.silence()
                case faults.DropConnections():
                    connection.drop()
