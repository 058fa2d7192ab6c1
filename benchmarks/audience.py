"""Imports users into PostgreSQL, and sends an ad to all of them through Kafka, with a SIGKILL.

    python -m benchmarks.audience [--users N [N ...]]

Every user has a phone number, attributes and a device, and each tenth a second device. Of ten,
eight have consented, one has refused and one never answered. One process has every role, and takes
20 realtime pushes a second from the dry run until the kill. With several sizes, the last is
compared with the first.
"""

import argparse
import asyncio
import signal
import time
from collections import Counter
from itertools import zip_longest

import msgspec

from benchmarks import delivery, peers, push, results, rig, sizing
from benchmarks.lanes import FLOOD_AIM, Probes, start_warm
from benchmarks.pacing import Arrivals

IMPORT_AIM = 30_000
MOST_GROWTH = 1.2
POSTGRES = {"shared_buffers": "2GB", "max_wal_size": "8GB"}
"""Room for the indexes of two million users. The defaults suit a database of 100 MB."""
POSTED_ADS = 50_000
CITIES = "Seoul", "Busan", "Incheon", "Daegu"
PATIENCE = 7200
LOST_REASON = "not_permitted"
CONTENT = {"title": peers.TITLE, "body": peers.BODY, "data": peers.DATA}


def has_consented(n):
    return n % 10 < 8


def device_numbers(n):
    return [2 * n, 2 * n + 1] if n % 10 == 0 else [2 * n]


def record(n):
    said = {"channel": "push", "ads": has_consented(n), "at": "2026-01-01T00:00:00Z"}
    return {
        "user": f"user-{n}",
        "phone": f"+8210{20_000_000 + n}",
        "locale": "ko",
        "attributes": {"city": CITIES[n % len(CITIES)], "age": 15 + n % 60},
        "devices": [{"fcm": f"counted-{d}-{peers.fcm_token(d)[16:]}"} for d in device_numbers(n)],
        "consents": [said] if n % 10 < 9 else [],
    }


class Meter:
    """The time, and the CPU of Pabal and of PostgreSQL, from when it is made. It spans a kill."""

    def __init__(self, bench, site):
        self._bench, self._site = bench, site
        self._began, self._ended_cpu = time.monotonic(), 0
        self._cpu_before = self._cpu()

    def _cpu(self):
        pabal = self._ended_cpu + rig.cpu_seconds(self._site.process.pid)
        return pabal, rig.cpu_seconds(self._bench.postgres.pid)

    async def kill_and_restart(self):
        """Leaves out the CPU of starting up, but not that of the work which is done again."""
        self._ended_cpu += rig.cpu_seconds(self._site.process.pid)
        await self._site.stop(signal.SIGKILL)
        await self._site.start()
        self._ended_cpu -= rig.cpu_seconds(self._site.process.pid)

    def read(self, count):
        """Returns the seconds in all, and Pabal's and PostgreSQL's microseconds for each."""
        used = zip(self._cpu_before, self._cpu(), strict=True)
        return time.monotonic() - self._began, *((b - a) / count * 1e6 for a, b in used)


async def import_users(bench, site, count):
    file, key = site.folder / "users.jsonl", site.http.headers["authorization"].split()[1]
    with file.open("wb") as lines:
        lines.writelines(msgspec.json.encode(record(n)) + b"\n" for n in range(count))
    meter = Meter(bench, site)
    done = await site.pabal("users", "import", file, "--key", key)
    assert done.returncode == 0, done
    seconds, cpu, database_cpu = meter.read(count)
    file.unlink()
    return {
        "Import, users a second": count / seconds,
        "Import, µs a user": cpu,
        "Import, PostgreSQL's µs a user": database_cpu,
        "Import, peak MB": rig.peak_megabytes(site.process.pid),
        "Stored, B a user": round(sizing.database_bytes(site) / count),
    }


async def state_reaches(site, path, state):
    async with asyncio.timeout(PATIENCE):
        while (campaign := (await site.http.get(path)).json())["state"] != state:
            assert campaign["state"] in ("checking", "sending"), campaign
            await asyncio.sleep(0.5)
    return campaign


async def probed(site, arrivals, probes, work):
    """Sends realtime pushes until `work` is done. Returns its result, and their p99."""
    task = asyncio.ensure_future(work)
    await probes.run(site, lambda: not task.done())
    await arrivals.wait_for(probes.accepted, timeout=30)
    return await task, arrivals.waits(probes.accepted)[1]


def count_arrivals(vendor, count, earlier):
    """Compares who got the ad with who should have. `earlier` is the vendor's count before it."""
    pairs = zip_longest(vendor.counted(), earlier, fillvalue=0)
    copies, wanted = bytes(after - before for after, before in pairs), bytearray(2 * count)
    for n in filter(has_consented, range(count)):
        for device in device_numbers(n):
            wanted[device] = 1
    found = Counter(zip(wanted, copies.ljust(len(wanted), b"\0"), strict=True))
    missed, wrong = found[1, 0], sum(n for (due, got), n in found.items() if got and not due)
    assert missed + wrong == 0, f"{missed:,} devices missed the ad, and {wrong:,} wrongly got it"
    return {
        "Consenting users' devices": sum(wanted),
        "Of them, missed": missed,
        "Of them, sent twice": sum(n for (_, got), n in found.items() if got > 1),
        "Other devices reached": wrong,
    }


async def dry_run(bench, site, arrivals, count):
    """Returns the campaign once it is ready, and what that cost."""
    probes, meter = Probes(f"checking {count}", PATIENCE), Meter(bench, site)
    request = {"channel": "push", "lane": "ad", "audience": {}, **CONTENT}
    path = f"/v1/campaigns/{(await site.http.post('/v1/campaigns', json=request)).json()['id']}"
    ready, p99 = await probed(site, arrivals, probes, state_reaches(site, path, "ready"))
    seconds, cpu, database_cpu = meter.read(count)
    assert ready["report"]["recipients"] == count, ready
    return ready, {
        "Dry run, s": seconds,
        "Dry run, µs a user": cpu,
        "Dry run, PostgreSQL's µs a user": database_cpu,
        "Dry run, realtime p99, ms": p99,
    }


async def send(bench, site, arrivals, ready):
    path, report = f"/v1/campaigns/{ready['id']}", ready["report"]
    count, forecast = report["recipients"], report["forecast"]
    pushes = sum(len(device_numbers(n)) for n in range(count) if has_consented(n))
    probes, earlier = Probes(f"sending {count}", PATIENCE), bench.vendor.counted()
    half_way, stored = bench.vendor.accepted() + pushes // 2, _stored(bench, site)
    meter = Meter(bench, site)
    (await site.http.post(f"{path}/start")).raise_for_status()
    _, p99 = await probed(site, arrivals, probes, bench.taken(half_way, PATIENCE))
    peak = rig.peak_megabytes(site.process.pid)
    killed_at = sum(bench.vendor.counted()) - sum(earlier)
    await meter.kill_and_restart()
    finished = await state_reaches(site, path, "finished")
    seconds, cpu, database_cpu = meter.read(pushes)
    outcomes = {each["reason"] or each["status"]: each["count"] for each in finished["outcomes"]}
    _compare(forecast, outcomes)
    kafka, history = (b - a for a, b in zip(stored, _stored(bench, site), strict=True))
    return {
        "Sending, s": seconds,
        "Sending, µs a push": cpu,
        "Sending, PostgreSQL's µs a push": database_cpu,
        "Sending, peak MB": max(peak, rig.peak_megabytes(site.process.pid)),
        "Sending, realtime p99, ms": p99,
        "Kafka, B a user": round(kafka / count),
        "History, B a user": round(history / count),
        "Users to get it, by the dry run": forecast["now"],
        "Users who got it": outcomes["sent"],
        "Users whose reason the SIGKILL lost": outcomes.get(LOST_REASON, 0),
        "Pushes before the SIGKILL": killed_at,
        **count_arrivals(bench.vendor, count, earlier),
    }


def _compare(forecast, outcomes):
    """The counts must be the forecast's, except that the kill may cost some their exact reason."""
    expected = Counter(sent=forecast["now"], **forecast["never"])
    assert outcomes["sent"] == expected["sent"], (forecast, outcomes)
    assert sum(outcomes.values()) == expected.total(), (forecast, outcomes)
    assert set(Counter(outcomes) - expected) <= {LOST_REASON}, (forecast, outcomes)


def _stored(bench, site):
    return sizing.kafka_bytes(site, bench.kafka), sizing.database_bytes(site)


async def measure(bench, count):
    toml = f'[ads]\ntime_zone = "{push.where_it_is_noon()}"\n'
    toml += f"[lanes.ad]\nconcurrency = {peers.IN_FLIGHT}\n"
    async with bench.site(toml) as site:
        await site.start()
        figures = rig.progress(await import_users(bench, site, count))
        await site.stop()  # So that the peak of memory is the campaign's own.
        arrivals = Arrivals(bench.vendor)
        await start_warm(site, arrivals, Probes(f"warming {count}", 0.5))
        ready, checking = await dry_run(bench, site, arrivals, count)
        figures |= rig.progress(checking)
        return figures | rig.progress(await send(bench, site, arrivals, ready))


async def yardsticks(bench, count):
    """The microseconds a push of the bare loop, and of an ad that is posted to many users."""
    loop = await push.peer(bench.vendor, "bare_pycurl", min(count, 20_000))
    await asyncio.sleep(0.5)  # Its last requests are still arriving.
    posted = await delivery.cost_of(
        bench, delivery.WORK["ad"], "fcm", "cluster", min(count, POSTED_ADS)
    )
    return loop.microseconds, posted.microseconds


def targets(by_size, loop, posted):
    first, last = by_size[min(by_size)], by_size[max(by_size)]
    rate, cpu = last["Import, users a second"], last["Sending, µs a push"]
    p99 = max(last["Dry run, realtime p99, ms"], last["Sending, realtime p99, ms"])
    most = delivery.WORK["ad"].most_loops
    verdict = results.verdict
    yield verdict(f"Import: {IMPORT_AIM:,} users a second", f"{rate:,.0f}", rate >= IMPORT_AIM)
    yield verdict(f"An ad to an audience: {most} loops", f"{cpu / loop:.2f}", cpu <= most * loop)
    yield verdict("The same: no more than a posted ad", f"{cpu / posted:.2f}x", cpu <= posted)
    yield verdict(f"Realtime p99 meanwhile: {FLOOD_AIM} ms", f"{p99:.0f}", p99 <= FLOOD_AIM)
    if first is not last:
        for what, unit in (("CPU for each user", "µs a"), ("Peak memory", "peak MB")):
            growth = max(last[name] / first[name] for name in last if unit in name)
            title = f"{what}, at {max(by_size) / min(by_size):.0f}x the users: {MOST_GROWTH}x"
            yield verdict(title, f"{growth:.2f}x at worst", growth <= MOST_GROWTH)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 users")
    parser.add_argument("--users", type=int, nargs="+", default=[200_000])
    options = parser.parse_args()
    sizes = [20_000] if options.quick else sorted(set(options.users))
    with rig.open_rig(postgres_settings=POSTGRES) as bench:
        loop, posted = asyncio.run(yardsticks(bench, sizes[0]))
        by_size = {count: asyncio.run(measure(bench, count)) for count in sizes}
    print(f"The bare pycurl loop: {loop:.0f} µs. An ad posted to many users: {posted:.0f} µs")
    rows = [
        {"Users": name, **{f"{count:,}": by_size[count][name] for count in sizes}}
        for name in by_size[sizes[0]]
    ]
    results.publish("audience", rows)
    results.publish("audience-targets", list(targets(by_size, loop, posted)))


if __name__ == "__main__":
    main()
