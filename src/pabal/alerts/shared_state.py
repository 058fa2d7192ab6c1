"""The state that processes share for alerting: reports, candidacies and incidents.

It is written to both Redis and the database, so that an outage of either can still be reported.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

import msgspec
from msgspec import Struct

from pabal.alerts.incidents import Incident, merge
from pabal.alerts.reports import ProcessReport
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.connection import ScriptRunner
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.scripts import Script
from pabal.infra.state.shards import spread_keys
from pabal.log import LogUnavailable

OUTAGES = (LogUnavailable, StateUnavailable, StoreUnavailable)
_INCIDENTS_TTL = 30 * 86_400
_PROCESS_ENTRY_TTL = 600

_POST = Script(f"""
local name, entry = string.match(ARGV[1], '^(%S+) (.*)$')
redis.call('HSET', KEYS[1], name, entry)
redis.call('EXPIRE', KEYS[1], {_INCIDENTS_TTL})
return {{}}
""")
_READ = Script("""
local fields, values = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #fields, 2 do
    local keep_until, value = string.match(fields[i + 1], '^(%d+) (.*)$')
    if keep_until and tonumber(keep_until) >= tonumber(ARGV[1]) then
        values[#values + 1] = value
    else
        redis.call('HDEL', KEYS[1], fields[i])
    end
end
return values
""")
_EVICTIONS = Script("""
local run = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
return {run .. ' ' .. string.match(redis.call('INFO', 'stats'), 'evicted_keys:(%d+)')}
""")
# With a first line like this, a server that is full or a replica refuses it before it runs.
_WOULD_WRITE = Script("#!lua\nreturn {''}")
# A script runs on its key's node. This many keys should reach every node of a cluster.
_SLOTS_SAMPLED = 32


class Candidacy(Struct, frozen=True, tag="candidacy"):
    """A process's offer to be the alert leader, renewed each round."""

    process: str
    at: float
    since: float | None
    """When the process's uninterrupted run began, or None once it has shut down."""


class IncidentList(Struct, frozen=True, tag="ledger"):
    """The open and recently closed incidents, as the leader last wrote them."""

    incidents: list[Incident]


Entry = ProcessReport | Candidacy | IncidentList
_decode = msgspec.json.Decoder(Entry).decode


class EntryStore(Protocol):
    """Named texts that expire. Each call returns, or raises one of `OUTAGES`, within seconds."""

    async def post(self, name: str, value: str, keep_until: float) -> None: ...

    async def read(self, now: float) -> list[str]: ...


class SharedAlertState:
    """One copy of the shared alert state, kept as JSON entries in Redis or the database."""

    def __init__(self, store: EntryStore) -> None:
        self._store = store

    async def post(self, entry: Entry) -> None:
        """Store an entry, replacing the incident list or this process's last of its kind."""
        if isinstance(entry, IncidentList):
            name, life = "ledger", _INCIDENTS_TTL
        else:
            kind = "Candidacy" if isinstance(entry, Candidacy) else "Report"
            name, life = f"{kind}:{entry.process}", _PROCESS_ENTRY_TTL
        await self._store.post(name, msgspec.json.encode(entry).decode(), time.time() + life)

    async def read(self) -> list[Entry]:
        """Return all unexpired entries, skipping any that this release cannot decode."""
        entries = []
        for text in await self._store.read(time.time()):
            with suppress(msgspec.DecodeError):  # Another release's.
                entries.append(_decode(text))
        return entries


def incidents_in(entries: Iterable[Entry]) -> list[Incident]:
    """Return the merged incidents of every incident list among the entries."""
    return merge(*(entry.incidents for entry in entries if isinstance(entry, IncidentList)))


class RedisAlertStore:
    """Keeps alert entries in the Redis hash `PREFIX:alerts`, on a connection of its own."""

    def __init__(self, url: str, prefix: str) -> None:
        self._redis = ScriptRunner(url)
        self._key = f"{prefix}:alerts"
        self._spread = spread_keys(self._key, _SLOTS_SAMPLED)

    async def post(self, name: str, value: str, keep_until: float) -> None:
        await self._redis.run(_POST, [self._key], [f"{name} {keep_until:.0f} {value}".encode()])

    async def read(self, now: float) -> list[str]:
        values = await self._redis.run(_READ, [self._key], [b"%d" % now])
        return [value.decode(errors="replace") for value in values]

    async def check_writable(self) -> None:
        """Raise `StateUnavailable` if any node would refuse writes.

        `post` reaches only one node.
        """
        await self._on_every_node(_WOULD_WRITE)

    async def evictions(self) -> dict[bytes, int]:
        """Return how many keys each Redis server has evicted since it started, by its run id."""
        answers = await self._on_every_node(_EVICTIONS)
        return {run: int(count) for run, count in map(bytes.split, answers)}

    async def close(self) -> None:
        await self._redis.close()

    async def _on_every_node(self, script: Script) -> list[bytes]:
        return await self._redis.run(script, self._spread, [b""] * _SLOTS_SAMPLED)
