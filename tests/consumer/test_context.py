"""Every attempt starts with the context variables that the consumer was run with."""

import asyncio
from contextvars import ContextVar

import pytest
from structlog.contextvars import bind_contextvars, get_contextvars

from pabal.consumer import Batch
from pabal.consumer.testing import consume
from tests.consumer.harness import QUICKLY, numbered

service = ContextVar("service")


class Incomparable:
    def __eq__(self, other):
        raise ValueError("the truth value of an array is ambiguous")

    __hash__ = None


@pytest.mark.parametrize("batch", [None, Batch(3)])
@pytest.mark.parametrize("kind", ["async", "waiting", "thread"])
async def test_nothing_leaks_from_one_attempt_to_the_next(kind, batch):
    seen = []

    def bind(job):
        first = job[0] if batch else job
        seen.append((service.get(), get_contextvars()))
        if first.offset % 2:
            bind_contextvars(tenant=first.offset)
        else:
            service.set(Incomparable())
        if first.offset % 7 == 0 and first.attempt == 1:
            raise OSError

    async def handle(job):
        if kind == "waiting":
            await asyncio.sleep(0)
        bind(job)

    service.set("billing")
    handler = bind if kind == "thread" else handle
    await consume(handler, numbered(300), concurrency=10, batch=batch, retry=QUICKLY)
    assert len(seen) > 100
    assert [each for each in seen if each != ("billing", {})] == []


async def test_handlers_that_leave_their_context_as_it_was_share_a_task():
    tasks = set()

    async def handle(record):
        service.reset(service.set("for a moment"))
        tasks.add(asyncio.current_task())

    await consume(handle, numbered(100), concurrency=1)
    assert len(tasks) == 1
