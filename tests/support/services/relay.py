"""One loopback address before a server, as a load balancer gives, that can be made to misbehave."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from tests.support.services.ports import HOST, free_port


class Relay:
    """Runs on a thread of its own. `target` is the port that new connections lead to."""

    def __init__(self, target):
        self.port = free_port()
        self.target = target
        self.delay = 0.0
        """Seconds for which each answer is held back."""
        self._era = 0

    def silence(self):
        """Open connections stay open, and carry nothing ever again. New ones work."""
        self._era += 1

    async def serve(self, listening, stop):
        async with await asyncio.start_server(self._join, HOST, self.port) as server:
            listening.set()
            await asyncio.to_thread(stop.wait)
            server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    async def _join(self, from_client, to_client):
        era = self._era
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(HOST, self.target)
            await asyncio.gather(
                self._carry(from_client, to_server, era, is_answer=False),
                self._carry(from_server, to_client, era, is_answer=True),
            )
        to_client.close()

    async def _carry(self, reader, writer, era, is_answer):
        try:
            with suppress(OSError):
                while data := await reader.read(1 << 20):
                    if is_answer and self.delay:
                        await asyncio.sleep(self.delay)
                    if era == self._era:
                        writer.write(data)
                        await writer.drain()
        finally:
            if era == self._era or not is_answer:
                writer.close()


@contextmanager
def relay_to(port):
    relay, listening, stop = Relay(port), threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(relay.serve(listening, stop)), daemon=True)
    thread.start()
    try:
        if not listening.wait(30):
            raise RuntimeError("the relay did not start")
        yield relay
    finally:
        stop.set()
        thread.join()
