import asyncio
from types import SimpleNamespace

import pytest

from pabal.consumer import Batch, Produce, Retry
from pabal.consumer.testing import MemoryLog
from pabal.framework.wiring import Wiring
from pabal.infra.sql.backend import StoreUnavailable
from pabal.settings import Settings
from tests.support.services import free_port
from tests.support.store import Store
from tests.support.waiting import until


@pytest.mark.parametrize(("is_away", "largest"), [(True, 64), (False, 1)])
async def test_a_batch_is_split_only_if_a_record_may_be_at_fault(is_away, largest):
    log, store = MemoryLog(), Store(f"postgresql://127.0.0.1:{free_port()}/nobody")
    wiring, done = Wiring(Settings(), SimpleNamespace(log=log), [], None), []
    await log.append([Produce("in", b"")] * 64)

    async def handle(records):
        if records[0].attempt > 8 if is_away else len(records) == 1:
            done.append(len(records))
        elif is_away:
            await store.holds.in_force()
        else:
            raise StoreUnavailable("the database failed: ProgramLimitExceeded")

    options = {"batch": Batch(64, wait=0.5), "retry": Retry(None, 0.001, 0.001), "concurrency": 1}
    wiring.consume("stage", None, topics=["in"], handler=handle, ordering="unordered", **options)
    running = asyncio.create_task(wiring.parts["stage"].run())
    await until(lambda: sum(done) == 64)
    wiring.parts["stage"].stop()
    await running
    await store.close()
    assert max(done) == largest
