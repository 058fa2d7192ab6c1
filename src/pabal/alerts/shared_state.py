"""Where processes leave word for one another. Either board is enough, so one may be what broke."""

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
from pabal.log import LogUnavailable

OUTAGES = (LogUnavailable, StateUnavailable, StoreUnavailable)
_LEDGER_LIFE = 30 * 86_400
_PROCESS_ENTRY_LIFE = 600

_POST = Script(f"""
local name, entry = string.match(ARGV[1], '^(%S+) (.*)$')
redis.call('HSET', KEYS[1], name, entry)
redis.call('EXPIRE', KEYS[1], {_LEDGER_LIFE})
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
# A script runs where its key is. Marks spread evenly, so any node of a cluster speaks for many.
_SLOTS_SAMPLED = 32


class Candidacy(Struct, frozen=True, tag="candidacy"):
    """A process with the alerts role offers to be the judge."""

    process: str
    at: float
    since: float | None
    """The start of its unbroken run, or None once it has left."""


class Ledger(Struct, frozen=True, tag="ledger"):
    incidents: list[Incident]


Entry = ProcessReport | Candidacy | Ledger
_decode = msgspec.json.Decoder(Entry).decode


class Shelf(Protocol):
    """Text by name. Each call returns, or raises one of `OUTAGES`, within seconds."""

    async def post(self, name: str, value: str, keep_until: float) -> None: ...

    async def read(self, now: float) -> list[str]: ...


class Board:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    async def post(self, entry: Entry) -> None:
        """Replaces the ledger, or the same process's last entry of this kind."""
        if isinstance(entry, Ledger):
            name, life = "ledger", _LEDGER_LIFE
        else:
            name, life = f"{type(entry).__name__}:{entry.process}", _PROCESS_ENTRY_LIFE
        await self._shelf.post(name, msgspec.json.encode(entry).decode(), time.time() + life)

    async def read(self) -> list[Entry]:
        entries = []
        for text in await self._shelf.read(time.time()):
            with suppress(msgspec.DecodeError):  # Another release's.
                entries.append(_decode(text))
        return entries


def incidents_in(entries: Iterable[Entry]) -> list[Incident]:
    return merge(*(entry.incidents for entry in entries if isinstance(entry, Ledger)))


class RedisShelf:
    """One hash, `PREFIX:alerts`, on a connection of its own."""

    def __init__(self, url: str, prefix: str) -> None:
        self._redis = ScriptRunner(url)
        self._key = f"{prefix}:alerts"
        self._spread = [f"{self._key}:{slot}" for slot in range(_SLOTS_SAMPLED)]

    async def post(self, name: str, value: str, keep_until: float) -> None:
        await self._redis.run(_POST, [self._key], [f"{name} {keep_until:.0f} {value}".encode()])

    async def read(self, now: float) -> list[str]:
        values = await self._redis.run(_READ, [self._key], [b"%d" % now])
        return [value.decode(errors="replace") for value in values]

    async def try_nodes(self) -> None:
        """Raises if any would not take marks. A post reaches only one node of a cluster."""
        await self._on_every_node(_WOULD_WRITE)

    async def evictions(self) -> dict[bytes, int]:
        """For each run of a server, the keys that it has evicted."""
        answers = await self._on_every_node(_EVICTIONS)
        return {run: int(count) for run, count in map(bytes.split, answers)}

    async def close(self) -> None:
        await self._redis.close()

    async def _on_every_node(self, script: Script) -> list[bytes]:
        return await self._redis.run(script, self._spread, [b""] * _SLOTS_SAMPLED)
