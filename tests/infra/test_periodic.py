import asyncio
from contextlib import suppress

from pabal.infra.periodic import PeriodicTask


async def test_a_periodic_task_stops_although_a_library_swallows_its_cancellation():
    called = asyncio.Event()

    async def swallow_the_first():
        if not called.is_set():
            called.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Future()

    periodic = PeriodicTask("ping", 0.01, swallow_the_first)
    running = asyncio.create_task(periodic.run())
    await called.wait()
    periodic.stop()
    assert await asyncio.wait([running], timeout=60) == ({running}, set())
