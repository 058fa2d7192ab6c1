"""One serving process: its event loop and its signals."""

import asyncio
import multiprocessing
import signal
import socket
import sys
from collections.abc import Collection
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from pabal.domain.messages import Lane
from pabal.infra.tracing import exporting_traces
from pabal.server.descriptors import raise_descriptor_limit
from pabal.server.memory import managing_memory
from pabal.server.platform import Platform, open_platform
from pabal.server.settings_watcher import SettingsWatcher
from pabal.server.startup import when_ready
from pabal.settings import Settings

_THREAD_TURN = 0.001
"""Seconds that a thread may keep the interpreter from another. A realtime message changes threads
several times, and would wait Python's default of 5 ms for each."""


def serve(
    settings: Settings,
    config: Path | None,
    listener: socket.socket,
    roles: Collection[str],
    lanes: Collection[Lane],
) -> None:
    """Run the platform in this process. Block until it is told to stop and has drained.

    `config` is where the settings came from, and is read again for new credentials.
    """

    async def main() -> None:
        stop, stack = stop_on_signals(), AsyncExitStack()
        watcher = SettingsWatcher(config, settings)

        async def start() -> Platform:
            opening = open_platform(settings, listener, roles, lanes, watcher=watcher)
            return await stack.enter_async_context(opening)

        async with stack:
            if platform := await when_ready(start, settings, listener, stop):
                sys.setswitchinterval(_THREAD_TURN)
                async with managing_memory():
                    await platform.run(stop)

    raise_descriptor_limit()
    with exporting_traces():
        uvloop.run(main())


def stop_on_signals() -> asyncio.Event:
    """Return an event that is set by SIGTERM, SIGINT, or the death of a worker's parent."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    if parent := multiprocessing.parent_process():

        def orphaned() -> None:
            loop.remove_reader(parent.sentinel)
            stop.set()

        loop.add_reader(parent.sentinel, orphaned)
    return stop
