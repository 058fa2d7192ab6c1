"""What befalls PostgreSQL."""

import asyncio
import time

import psycopg

from pabal.domain import ids
from tests.chaos.faults import Fault


class _DatabaseFault(Fault):
    alerts = ("database",)
    rebalances = False

    def spares(self, message):
        return message.lane == "realtime" and message.kind != "user"


class Away(_DatabaseFault):
    """For a minute, in which a further process starts. It must wait, and then come up."""

    name = "postgres-away"
    lasts = 60
    takes = 80
    rebalances = True

    async def begin(self):
        await asyncio.to_thread(self.rig.postgres.kill)
        self.struck = time.time()
        self.starting = asyncio.create_task(self.rig.fleet.start())

    async def clear(self):
        await asyncio.to_thread(self.rig.postgres.start)

    async def check(self):
        await self.rig.fleet.stop(await self.starting)

    def withholds(self, message):
        return message.lane == "ad" and ids.accepted_at(message.id) > self.struck


class Slow(_DatabaseFault):
    """Every answer is late: at first by what a transaction can bear, and then by more."""

    name = "postgres-slow"
    relayed_database = True
    takes = 28

    async def begin(self):
        self.rig.database_relay.delay = 0.2
        await asyncio.sleep(8)
        self.rig.database_relay.delay = 2.0

    async def clear(self):
        self.rig.database_relay.delay = 0.0


class Silenced(_DatabaseFault):
    """Open connections swallow everything. One time-out replaces them, so no alert is needed."""

    name = "postgres-silenced"
    relayed_database = True
    takes = 12
    alerts = ()
    may_alert = ("database",)

    async def begin(self):
        self.rig.database_relay.silence()


class Locked(_DatabaseFault):
    """Another program locks the table of awaited receipts. All else works, and one stage stalls."""

    name = "postgres-table-locked"
    takes = 32
    alerts = ("stages",)

    async def begin(self):
        self.intruder = await psycopg.AsyncConnection.connect(self.rig.settings.database.url)
        await self.intruder.execute("LOCK TABLE awaited")

    async def clear(self):
        await self.intruder.close()

    def spares(self, message):
        return message.lane == "realtime"


FAULTS = [Away, Slow, Silenced, Locked]
