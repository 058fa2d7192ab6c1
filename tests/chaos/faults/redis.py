"""What befalls Redis. In cluster mode it befalls one primary, and the others go on."""

import asyncio
import itertools
import os
import signal
import time
from contextlib import suppress

from redis import ResponseError

from tests.chaos.faults import Fault
from tests.chaos.rig import SESSION_TIMEOUT
from tests.support.waiting import until

_ALONE = {"cluster": False}
_CLUSTER = {"cluster": True}
_RELAYED = {"relayed": True}
_TIME_TO_NOTICE = 3
"""Seconds for which calls that began in an outage can still fail after it."""
_MEGABYTE = 1 << 20


class _Outage(Fault):
    """`realtime` goes on without marks, and the other lanes wait."""

    redis = _ALONE
    lasts = 3
    takes = 13
    alerts = ("redis",)
    rebalances = False

    async def begin(self):
        self.began = time.time()
        primaries = [node for node in self.rig.redis.nodes if node.is_primary()]
        self.node = self.rig.random.choice(primaries)
        await asyncio.to_thread(self.strike)

    async def clear(self):
        await asyncio.to_thread(self.mend)
        self.rig.excuses.marks_away.append((self.began, time.time() + _TIME_TO_NOTICE))

    def strike(self):
        raise NotImplementedError

    def mend(self):
        """Blocks until Redis is whole."""
        self.rig.redis.start()

    def spares(self, message):
        return message.lane == "realtime"


class Killed(_Outage):
    name = "redis-killed"

    def strike(self):
        self.node.kill()


class KilledAsOneStarts(Killed):
    """A further process starts meanwhile. It must wait for Redis, and then come up."""

    name = "redis-killed-as-a-process-starts"
    lasts = 10
    takes = 22
    rebalances = True

    async def begin(self):
        await super().begin()
        self.starting = asyncio.create_task(self.rig.fleet.start())

    async def check(self):
        await self.rig.fleet.stop(await self.starting)

    def spares(self, message):
        return False


class KilledWithAProcess(Killed):
    """The others take over its partitions with no marks to read, which only `realtime` may."""

    name = "redis-killed-with-a-process"
    lasts = SESSION_TIMEOUT + 4
    takes = 25
    rebalances = True

    async def begin(self):
        await super().begin()
        self.victim = self.rig.random.choice(self.rig.fleet.serving)
        self.rig.excuses.crashes.append(time.time())
        await self.rig.fleet.kill(self.victim)

    async def clear(self):
        await super().clear()
        self.starting = asyncio.create_task(self.rig.fleet.start(self.victim.port))

    async def check(self):
        await self.starting

    def spares(self, message):
        return False


class Stalled(_Outage):
    """It takes connections and answers nothing. What it was sent runs late, when it wakes."""

    name = "redis-stalled"
    takes = 16

    def strike(self):
        os.kill(self.node.pid, signal.SIGSTOP)

    def mend(self):
        os.kill(self.node.pid, signal.SIGCONT)
        super().mend()


class Emptied(Killed):
    name = "redis-restarted-empty"

    def mend(self):
        self.node.wipe()
        super().mend()
        self.rig.excuses.marks_lost.append((0, self.began, time.time()))


class Full(_Outage):
    """Under `noeviction`, marks can be read and not written."""

    name = "redis-full"

    def strike(self):
        self.node.call("CONFIG SET", "maxmemory", 1)

    def mend(self):
        self.node.call("CONFIG SET", "maxmemory", 0)


class Evicting(_Outage):
    """Another tenant fills it, under a policy that drops any key. The alert lasts a window."""

    name = "redis-evicting"
    takes = 30

    def strike(self):
        room = self.node.call("INFO", "memory")["used_memory"] + 16 * _MEGABYTE
        self.node.call("CONFIG SET", "maxmemory-policy", "allkeys-random", "maxmemory", room)
        keys, stored = (f"ballast:{number}" for number in itertools.count()), 0
        while stored < 32:
            with suppress(ResponseError):  # The key is another node's.
                self.node.call("SETRANGE", next(keys), _MEGABYTE, "x")
                stored += 1

    def mend(self):
        self.node.call("CONFIG SET", "maxmemory-policy", "noeviction", "maxmemory", 0)
        for key in self.node.call("KEYS", "ballast:*"):
            self.node.call("DEL", key)
        self.rig.excuses.marks_lost.append((0, self.began, time.time()))

    def spares(self, message):
        return True


class FailedOver(_Outage):
    """The address leads to a promoted replica, while open connections are answered READONLY.

    Pabal reconnects within the call that was refused, so no alert is right.
    """

    name = "redis-failed-over"
    redis = _RELAYED
    takes = 7
    alerts = ()

    def strike(self):
        self.rig.redis.promote(self.rig.redis.add_replica(self.node))
        self.rig.excuses.marks_lost.append((self.began, self.began, time.time()))

    def spares(self, message):
        return True


class Silenced(_Outage):
    """Open connections swallow everything, as after a failover that sent no reset.

    One time-out replaces them all, which is too brief to need an alert.
    """

    name = "redis-silenced"
    redis = _RELAYED
    takes = 7
    alerts = ()
    may_alert = ("redis",)

    def strike(self):
        self.rig.redis.relay.silence()


class ClusterFailedOver(_Outage):
    """A primary dies, the cluster elects its replica, and it comes back as a replica itself."""

    name = "redis-cluster-failed-over"
    redis = _CLUSTER
    lasts = 0
    takes = 20

    async def begin(self):
        await super().begin()
        await until(self.heir.is_primary, 60)

    def strike(self):
        self.heir = self.rig.redis.add_replica(self.node)
        for node in self.rig.redis.nodes:
            node.call("CONFIG SET", "cluster-node-timeout", 6000)
        self.node.kill()
        self.rig.excuses.marks_lost.append((self.began, self.began, time.time()))


def _in_cluster_mode(fault):
    name = fault.name.replace("redis", "redis-cluster")
    return type(f"Cluster{fault.__name__}", (fault,), {"name": name, "redis": _CLUSTER})


_IN_BOTH_MODES = [Killed, Stalled, Emptied, Full, Evicting]
FAULTS = [
    *_IN_BOTH_MODES,
    *map(_in_cluster_mode, _IN_BOTH_MODES),
    KilledAsOneStarts,
    KilledWithAProcess,
    FailedOver,
    Silenced,
    ClusterFailedOver,
]
