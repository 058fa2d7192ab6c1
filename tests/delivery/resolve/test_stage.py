"""The resolve stage writes in bounded steps, and never writes one record twice."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

from pabal.consumer.testing import record
from pabal.delivery.resolve.stage import MAX_APPEND_RECORDS, ResolveStage
from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.framework.backends import Backends, open_backends
from pabal.framework.wiring import Wiring
from pabal.infra.backend_retry import append_until_written
from pabal.log import Produce, Topic, sqlite
from pabal.log.embedded import tables
from pabal.settings import Settings
from tests.support.site import open_site
from tests.support.store import Store
from tests.support.waiting import until


async def test_many_pushes_to_a_user_with_many_devices_are_appended_in_bounded_steps(tmp_path):
    sizes, now = [], time.time()

    async def append(records):
        sizes.append(len(records))

    def message(serial):
        message_id = ids.message_id(int(now * 1000), serial)
        return Message(1, message_id, "shop", "push", "bulk", "user", "u", Content("t"), now + 600)

    async with open_site(tmp_path, start=False) as site, open_backends(site.settings) as real:
        for number in range(50):
            await Store(real.database).devices.register(
                "default", "u", "fcm", f"token-{number}", now
            )
        log = SimpleNamespace(append=append)
        wiring = Wiring(
            site.settings,
            Backends(log, log, real.state, real.database),
            [],
            AsyncExitStack(),
        )
        providers = dict.fromkeys(("android", "ios"), SimpleNamespace(scope="scope"))
        stage, records = (
            ResolveStage("bulk", providers, wiring),
            [record(message(n)) for n in range(410)],
        )
        await stage.handle(records)
        await stage.handle(records)
    assert sum(sizes) == 410 * 50
    assert max(sizes) <= MAX_APPEND_RECORDS + 50


async def test_a_slow_append_to_the_embedded_log_is_waited_for_and_not_repeated(
    tmp_path, monkeypatch
):
    async with open_backends(Settings(data_dir=tmp_path)) as backends:
        await backends.log.create_topics([Topic("t", 60)])
        disk_is_back, writes, write = threading.Event(), [], tables.append

        def slow_write(*given):
            writes.append(given)
            disk_is_back.wait()
            return write(*given)

        monkeypatch.setattr(tables, "append", slow_write)
        monkeypatch.setattr(sqlite, "DISK_TIMEOUT", 0.01)
        append = asyncio.create_task(append_until_written(backends.log, [Produce("t", b"once")]))
        await until(lambda: writes)
        await asyncio.sleep(0.2)
        disk_is_back.set()
        await append
        monkeypatch.undo()
    assert len(writes) == 1
