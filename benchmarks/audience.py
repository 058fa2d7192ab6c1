"""Imports users into PostgreSQL, and sends an ad to all of them through Kafka, with a SIGKILL.

    python -m benchmarks.audience [--users N]

Every user has a phone number, attributes and a device, and each tenth a second device. Of ten,
eight have consented, one has refused and one never answered. One process has every role.
"""

import argparse
import asyncio
import signal
import time
from collections import Counter

import msgspec

from benchmarks import peers, push, results, rig, sizing
from benchmarks.delivery import WORK
from benchmarks.lanes import FLOOD_AIM, Probes
from benchmarks.pacing import Arrivals

IMPORT_AIM = 30_000
CITIES = "Seoul", "Busan", "Incheon", "Daegu"
PATIENCE = 7200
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


async def import_users(site, count, postgres):
    """Returns users a second, and the microseconds of CPU a user in Pabal and in PostgreSQL."""
    file, key = site.folder / "users.jsonl", site.http.headers["authorization"].split()[1]
    with file.open("wb") as lines:
        lines.writelines(msgspec.json.encode(record(n)) + b"\n" for n in range(count))
    pids = site.process.pid, postgres.pid
    began, cpu = time.monotonic(), [rig.cpu_seconds(pid) for pid in pids]
    done = await site.pabal("users", "import", file, "--key", key)
    assert done.returncode == 0, done
    rate = count / (time.monotonic() - began)
    file.unlink()
    return rate, *((rig.cpu_seconds(p) - c) / count * 1e6 for p, c in zip(pids, cpu, strict=True))


async def state_reaches(site, path, state):
    async with asyncio.timeout(PATIENCE):
        while (campaign := (await site.http.get(path)).json())["state"] != state:
            assert campaign["state"] in ("checking", "sending"), campaign
            await asyncio.sleep(0.25)
    return campaign


async def probed(site, probes, work):
    """Sends realtime pushes until `work` is done."""
    task = asyncio.ensure_future(work)
    await probes.run(site, lambda: not task.done())
    return await task


def check_arrivals(vendor, count):
    """Returns how many devices got the ad twice, having checked that exactly the right ones did."""
    copies, wanted = vendor.counted(), bytearray(2 * count)
    for n in filter(has_consented, range(count)):
        for device in device_numbers(n):
            wanted[device] = 1
    found = Counter(zip(wanted, copies.ljust(len(wanted), b"\0"), strict=True))
    missed, wrong = found[1, 0], sum(n for (due, got), n in found.items() if got and not due)
    assert missed + wrong == 0, f"{missed:,} devices missed the ad, and {wrong:,} wrongly got it"
    return sum(n for (_, got), n in found.items() if got > 1)


async def measure(bench, count):
    loop = (await push.peer(bench.vendor, "bare_pycurl", min(count, 20_000))).microseconds
    pushes = sum(len(device_numbers(n)) for n in range(count) if has_consented(n))
    toml = f'[ads]\ntime_zone = "{push.where_it_is_noon()}"\n'
    toml += f"[lanes.ad]\nconcurrency = {peers.IN_FLIGHT}\n"
    async with bench.site(toml) as site:
        await site.start()
        rate, import_cpu, database_cpu = rig.progress(
            await import_users(site, count, bench.postgres)
        )
        import_peak = rig.peak_megabytes(site.process.pid)
        stored = sizing.database_bytes(site)
        await site.stop()  # So that the peak of memory is the campaign's own.
        await site.start()

        began, cpu = time.monotonic(), -rig.cpu_seconds(site.process.pid)
        request = {"channel": "push", "lane": "ad", "audience": {}, **CONTENT}
        path = f"/v1/campaigns/{(await site.http.post('/v1/campaigns', json=request)).json()['id']}"
        ready = await state_reaches(site, path, "ready")
        assert ready["report"]["recipients"] == count, ready
        counting, began = time.monotonic() - began, time.monotonic()
        probes, before = Probes("realtime", PATIENCE), bench.vendor.accepted()
        (await site.http.post(f"{path}/start")).raise_for_status()
        await probed(site, probes, bench.taken(before + pushes // 2, PATIENCE))
        arrivals = Arrivals(bench.vendor)
        await arrivals.wait_for(probes.accepted, timeout=30)  # The kill is not to count as a delay.
        cpu, peak = cpu + rig.cpu_seconds(site.process.pid), rig.peak_megabytes(site.process.pid)
        await site.stop(signal.SIGKILL)

        await site.start()
        cpu -= rig.cpu_seconds(site.process.pid)
        finished = await state_reaches(site, path, "finished")
        cpu += rig.cpu_seconds(site.process.pid)
        assert finished["queued"] == sum(finished["counts"].values()) == count, finished
        return loop, {
            "Users": count,
            "Imported a second": rate,
            "Import CPU a user, µs: Pabal": import_cpu,
            "PostgreSQL": database_cpu,
            "Import peak, MB": import_peak,
            "Stored a user, B": round(stored / count),
            "Counting, s": counting,
            "Sending, s": time.monotonic() - began,
            "Pushes": pushes,
            "Sent twice": check_arrivals(bench.vendor, count),
            "CPU a push, µs": cpu / pushes * 1e6,
            "Sending peak, MB": max(peak, rig.peak_megabytes(site.process.pid)),
            "Realtime p99, ms": arrivals.waits(probes.accepted)[1],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10,000 users")
    parser.add_argument("--users", type=int, default=200_000)
    options = parser.parse_args()
    with rig.open_rig() as bench:
        loop, row = asyncio.run(measure(bench, 10_000 if options.quick else options.users))
    rate, p99 = row["Imported a second"], row["Realtime p99, ms"]
    loops, most = row["CPU a push, µs"] / loop, WORK["ad"].most_loops
    results.publish("audience", [row])
    targets = [
        results.verdict(
            f"Import: {IMPORT_AIM:,} users a second", f"{rate:,.0f}", rate >= IMPORT_AIM
        ),
        results.verdict(f"An ad to an audience: {most} loops", f"{loops:.2f}", loops <= most),
        results.verdict(f"Realtime p99 meanwhile: {FLOOD_AIM} ms", f"{p99:.0f}", p99 <= FLOOD_AIM),
    ]
    results.publish("audience-targets", targets)


if __name__ == "__main__":
    main()
