"""The embedded back end under SIGKILL at random moments, and on a disk that is really full.

The disk is a small tmpfs that only this run can see, so it needs Linux and `unshare`.
"""

import argparse
import asyncio
import errno
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from random import Random

from tests.chaos.faults import Fault
from tests.chaos.fleet import Process
from tests.chaos.reports import conclude, counts, keep_evidence, new_folder, print_verdict
from tests.chaos.rig import open_rig
from tests.chaos.strikes import run_faults
from tests.chaos.verdict import judge
from tests.support.services import free_port
from tests.support.waiting import until, until_sync

RATE = 300
FIRST_STARTS = 8
_DISK = "size=512m"
_PATIENCE = 120


class _Doomed(Process):
    """Counts as started at once, so that it can be killed on its way up."""

    def is_ready(self):
        return True

    def has_served(self):
        assert self.exit_code is None, self.log.read_text()
        return super().is_ready()


def kill_first_starts(folder, disk, random):
    """Kills one start after another while it makes its files, each time a little later."""

    def launch(name):
        config, data = folder / f"{name}.toml", disk / name.partition("-")[0]
        config.write_text(f'data_dir = "{data}"')
        return _Doomed(folder / name, config, free_port()), data

    process, data = launch("timed")
    with process:
        until_sync(partial(_has_files_open, process, data), _PATIENCE)
        began = time.monotonic()
        until_sync(process.has_served, _PATIENCE)
        span = time.monotonic() - began
    unmigrated = 0
    for number in range(FIRST_STARTS):
        process, data = launch(f"data-{number}")
        with process:
            until_sync(partial(_has_files_open, process, data), _PATIENCE)
            time.sleep(span * (number + random.random()) / FIRST_STARTS)
            process.has_served()
        unmigrated += not _has_schema(data)
    print(f"First starts killed: {FIRST_STARTS}, {unmigrated} before the first migration ended")


def _has_files_open(process, data):
    process.has_served()
    with suppress(FileNotFoundError):  # One was closed meanwhile.
        descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(each.readlink().parent == data.resolve() for each in descriptors)


def _has_schema(data):
    """Asks a copy, since opening the file would do the next start's recovery for it."""
    with tempfile.TemporaryDirectory() as copies:
        for file in data.glob("store.db*"):
            shutil.copy(file, copies)
        with closing(sqlite3.connect(Path(copies, "store.db"))) as copy:
            return bool(copy.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])


class Kill(Fault):
    """Half of the time the successor is killed too, as it starts or works off the backlog."""

    name = "kill"
    lasts = 0

    async def begin(self):
        rig = self.rig
        await asyncio.sleep(rig.random.uniform(0, 3))
        await _kill(rig)
        if rig.random.random() < 0.5:
            folder = rig.folder / f"doomed-{len(rig.excuses.crashes)}"
            with _Doomed(folder, rig.config, rig.fleet.ports[0]) as successor:
                await until(lambda: _has_files_open(successor, rig.settings.data_dir), _PATIENCE)
                await asyncio.sleep(rig.random.uniform(0, 2))
                successor.has_served()
                rig.excuses.crashes.append(time.time())

    async def clear(self):
        await self.rig.fleet.start(self.rig.fleet.ports[0])


async def _kill(rig):
    rig.excuses.crashes.append(time.time())
    await rig.fleet.kill(rig.fleet.serving[0])


class FullDisk(Fault):
    """Another program takes all the room, and whatever is freed. SQLite first uses what it has."""

    name = "full-disk"
    lasts = 15
    alerts = ("disk",)

    async def begin(self):
        self._ballast = self.rig.settings.data_dir.parent / "ballast"
        self._hogging = asyncio.create_task(self._hog())
        answers, began = self.rig.traffic.answers, time.monotonic()
        refused = answers[503]
        await until(lambda: answers[503] >= refused + 20, _PATIENCE)
        self._before = answers.copy()
        print(f"The disk is full: intake was refusing after {time.monotonic() - began:.0f} s")

    async def clear(self):
        self._hogging.cancel()
        self._answers = self.rig.traffic.answers - self._before
        ready = await self.rig.http.get(f"{self.rig.fleet.serving[0].url}/readyz")
        self._ready = ready.status_code
        print(f"  Its answers from then on: {counts(self._answers)}; /readyz {self._ready}")
        self._ballast.unlink()

    async def check(self):
        # A small request may still fit. No loss holds it to its 202.
        assert self._answers.keys() <= {200, 202, 503}, self._answers
        assert self._ready == 503

    async def _hog(self):
        with self._ballast.open("wb", buffering=0) as ballast:
            while True:
                try:
                    ballast.write(bytes(4 << 20))
                    await asyncio.sleep(0)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    await asyncio.sleep(0.1)


async def _run(folder, disk, seed, kills):
    async with open_rig(folder, seed, toml=f'data_dir = "{disk / "data"}"\n') as rig:
        faults = [Kill] * kills + [FullDisk] * 2
        rig.random.shuffle(faults)
        strikes = await run_faults(rig, faults, 0, RATE)
        await rig.fleet.stop_all()
        verdict = await judge(rig, strikes)
        print(f"Faults: {', '.join(fault.name for fault in faults)}")
        print(f"Kills under traffic: {len(rig.excuses.crashes)}")
        print_verdict(verdict)
        if verdict.violations:
            await keep_evidence(rig, strikes)
    return verdict.violations + _damage(disk / "data")


def _damage(data):
    findings = []
    for file in data.glob("*.db"):
        with closing(sqlite3.connect(file)) as connection:
            lines = connection.execute("PRAGMA integrity_check")
            findings += [f"{file.name}: {line}" for (line,) in lines if line != "ok"]
    return findings


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.embedded", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=8, help="under traffic")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.unshared:
        again = [sys.executable, "-u", "-m", __spec__.name, *sys.argv[1:], "--unshared"]
        os.execvp("unshare", ["unshare", "--user", "--map-root-user", "--mount", *again])
    folder = new_folder(f"embedded-{options.seed}")
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", _DISK, "tmpfs", disk], check=True)
    kill_first_starts(folder, disk, Random(options.seed))
    violations = asyncio.run(_run(folder, disk, options.seed, options.kills))
    subprocess.run(["umount", disk], check=True)
    return conclude(folder, violations)


if __name__ == "__main__":
    sys.exit(main())
