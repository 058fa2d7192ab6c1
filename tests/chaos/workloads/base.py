"""What every workload has, and the loop that runs them."""

import asyncio
import secrets
import time
from contextlib import asynccontextmanager

from tests.chaos.waiting import PATIENCE


class Workload:
    """Its messages join `rig.traffic.submitted`, so every guarantee is checked on them too."""

    interval = 1.0
    """Seconds from the start of one `step` to that of the next."""

    def __init__(self, rig):
        self.rig = rig

    async def install(self, stack):
        """Before Pabal starts. `stack` closes after the verdict."""

    async def prepare(self, faults):
        """Once Pabal serves, before any message. `faults` is how many there will be."""

    async def step(self):
        """Again and again, also during faults."""

    async def before_fault(self):
        pass

    async def after_fault(self):
        """Once Pabal has caught up."""

    async def finish(self):
        """After the last step, while Pabal still serves. Reads what `check` needs."""

    def check(self, received, arrivals):
        """Raises `GuaranteeBroken`. `received` are the records that `arrivals` were made from."""

    def new_name(self):
        """For a user, or the `n` of a message."""
        return f"{type(self).__name__.lower()}-{secrets.token_hex(5)}"

    def note(self, messages):
        self.rig.traffic.submitted += messages

    async def statuses_of(self, messages):
        """By message id, once all are final or the time is up."""
        await self.rig.ledger.wait_final(messages, PATIENCE)
        return {message.id: self.rig.ledger.status_of(message.id) for message in messages}


@asynccontextmanager
async def stepping(workloads):
    """On leaving, each first sees its last step through."""
    is_stopping = False

    async def repeat(workload):
        while not is_stopping:
            began = time.monotonic()
            await workload.step()
            await asyncio.sleep(began + workload.interval - time.monotonic())

    async with asyncio.TaskGroup() as tasks:
        for workload in workloads:
            tasks.create_task(repeat(workload))
        yield
        is_stopping = True
