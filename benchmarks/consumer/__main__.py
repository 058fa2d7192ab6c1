"""`python -m benchmarks.consumer [--quick] [--short]`. The peers need Maven, a JDK and Python 3.12.

Every consumer works off the same backlog, in turns. A run is a window of steady work after a
lead-in, counted in the handler; CPU is the whole process's, the Kafka client's threads included.
Targets hold Pabal's median against a peer's best run with that handler.
"""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.consumer import processes, topics
from benchmarks.consumer.processes import Figures, Window, run_java, run_python
from benchmarks.results import publish, verdict
from benchmarks.rig import progress
from tests.support.services import kafka_server

PABAL, ASYNCIO, JAVA = "Pabal", "Bare asyncio, no Kafka", "Java Parallel Consumer"
PYRALLEL, FASTSTREAM = "Pyrallel Consumer", "FastStream"
SHARE_GROUP = "Share group, without key order"

_SHARE_GROUPS = {
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.share.max.partition.max.record.locks": 10_000,
    "group.share.min.heartbeat.interval.ms": 50,
    "group.share.heartbeat.interval.ms": 200,
    "group.share.assignment.interval.ms": 0,
}

_JAVA_COMMIT_MS = 100, 5000
"""The commit intervals tried for the Java consumer.

Its default of 5 s costs it the least CPU, but it sometimes stalls until its next commit.
"""


class Work(NamedTuple):
    name: str
    topic: str
    delay: float
    concurrency: int
    java_settings: list[tuple[int, int]]  # concurrency and buffer; the warm-up finds the best


class Size(NamedTuple):
    records: int
    runs: int
    window: Window
    java_warm_up: float


_FOR_EMPTY_WORK = [(1, 20_000), (4, 5000), (16, 20_000)]
UNIFORM = Work("Empty handler, uniform keys", "uniform", 0, 1000, _FOR_EMPTY_WORK)
SKEWED = Work("Empty handler, skewed keys", "skewed", 0, 1000, _FOR_EMPTY_WORK)
SHORT = Work("10 ms x 1,000", "uniform", 0.01, 1000, [(1000, 5000), (1000, 30_000)])
LONG = Work("100 ms x 10,000", "uniform", 0.1, 10_000, [(10_000, 20_000), (10_000, 60_000)])
COMPUTE = Work("CPU-bound handler", "uniform", 0, 0, [])

FULL = Size(2_000_000, 3, Window(0.6, 2.5, 1_800_000), java_warm_up=10)
QUICK = Size(200_000, 1, Window(0.1, 0.2, 100_000), java_warm_up=0.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    parser.add_argument(
        "--short", action="store_true", help="three kinds of work, against Java and share groups"
    )
    options = parser.parse_args()
    size = QUICK if options.quick else FULL
    works = (UNIFORM, LONG, COMPUTE) if options.short else (UNIFORM, SKEWED, SHORT, LONG, COMPUTE)
    java = _installed(JAVA, processes.install_java_peer)
    python = None
    if not options.short:
        python = _installed(f"{PYRALLEL} and {FASTSTREAM}", processes.install_python_peers)
    results, rows, warmed_for = {}, [], None
    with kafka_server(_SHARE_GROUPS) as kafka, ExitStack() as stack:
        topics.fill(kafka.address, size.records, {work.topic for work in works})
        for work in works:
            job = {"broker": kafka.address, "broker_pid": kafka.pid, **work._asdict()}
            runners = _python_runners(work, job, python, options.short)
            if java and work.java_settings:
                if warmed_for != bool(work.delay):
                    # One JVM for threads and one for Reactor, each compiled for its own work.
                    stack.close()
                    jvm, warmed_for = stack.enter_context(processes.started(java)), bool(work.delay)
                    run_java(jvm, _for_java(job, *work.java_settings[0]), _warm_up(size))
                runners[JAVA] = _best_java_runner(jvm, work, job, size.window)
            for name, runs in _in_turns(runners, size).items():
                medians = Figures(*map(median, zip(*runs, strict=True)))
                best = Figures(*map(max, zip(*runs, strict=True)))
                results[work.name, name] = medians if name.startswith(PABAL) else best
                rows.append(_row(work, name, medians, runs))
                print("Measured:", *rows[-1].values(), file=sys.stderr)
    suffix = "-short" if options.short else ""
    publish(f"consumer{suffix}", rows)
    publish(f"consumer{suffix}-targets", list(_targets(results, works)))


def _installed(name, install):
    try:
        return install()
    except (OSError, RuntimeError, subprocess.SubprocessError) as error:
        print(f"Could not install {name}; {ASYNCIO!r} is the baseline instead: {error}")
        return None


def _python_runners(work, job, peers, short):
    def runner(consumer, python=sys.executable, **changes):
        usual = {"consumer": consumer, "handler": "async", "tuned_gc": True}
        return partial(run_python, python, job | usual | changes)

    if work is COMPUTE:
        return {f"{PABAL}, processes={n}": runner("pabal_processes", processes=n) for n in (1, 2)}
    runners = {PABAL: runner("pabal")}
    if work is not SKEWED:
        runners[SHARE_GROUP] = runner("share_group", locks=2000)  # the broker's default
    if work is LONG:
        runners[f"{SHARE_GROUP}, 10,000 locks"] = runner("share_group", locks=10_000)
    if short:
        return runners
    if work is not SKEWED:
        runners[ASYNCIO] = runner("bare_asyncio")
    if work is LONG:
        runners[f"{PABAL}, gc left as it is"] = runner("pabal", tuned_gc=False)
    if work is UNIFORM:
        runners[f"{PABAL}, 16 threads"] = runner("pabal", handler="thread", concurrency=16)
        runners[f"{PABAL}, batches of 100"] = runner("pabal", handler="batch")
    if work is SHORT:
        runners[f"{PABAL}, 1,000 threads"] = runner("pabal", handler="thread")
    if peers:
        runners[PYRALLEL] = runner("pyrallel", peers)
        if work.delay:
            runners[f"{FASTSTREAM}, without key order"] = runner("faststream", peers)
        else:
            runners[FASTSTREAM] = runner("faststream", peers, concurrency=1)
    return runners


def _for_java(job, concurrency, buffer, commit_ms=_JAVA_COMMIT_MS[0]):
    return job | {"concurrency": concurrency, "buffer": buffer, "commit_ms": commit_ms}


def _warm_up(size):
    return size.window._replace(seconds=size.java_warm_up)


def _best_java_runner(jvm, work, job, window):
    """Best by the measure of this work's target."""
    measure = "per_cpu_second" if work.delay else "per_second"
    jobs = [_for_java(job, *each, ms) for each in work.java_settings for ms in _JAVA_COMMIT_MS]
    best = max(jobs, key=lambda each: getattr(run_java(jvm, each, window), measure))
    progress({name: best[name] for name in ("name", "concurrency", "buffer", "commit_ms")})
    return partial(run_java, jvm, best)


def _in_turns(runners, size):
    rounds = [[runner(size.window) for runner in runners.values()] for _ in range(size.runs)]
    return dict(zip(runners, zip(*rounds, strict=True), strict=True))


def _row(work, name, figures, runs):
    rates = [run.per_second for run in runs]
    return {
        "Work": work.name,
        "Consumer": name,
        "Records a second": figures.per_second,
        "Range": f"{min(rates):,.0f}–{max(rates):,.0f}",
        "Records a CPU second": figures.per_cpu_second,
        "At best": max(run.per_cpu_second for run in runs),
        "Broker CPU a record, µs": figures.broker_cpu,
        "Peak memory, MB": round(figures.megabytes),
    }


def _targets(results, works):
    def against(work, peers, measure, factor, ours=PABAL):
        unit = "a CPU second" if measure == "per_cpu_second" else "a second"
        target = f"{work.name}: {factor:g}x {' and '.join(peers)}, records {unit}"
        if any((work.name, peer) not in results for peer in peers):
            return verdict(target, "not run", False)
        best = max(getattr(results[work.name, peer], measure) for peer in peers)
        ratio = getattr(results[work.name, ours], measure) / best
        return verdict(target, f"{ratio:.2f}x", ratio >= factor)

    for work in (each for each in (UNIFORM, SKEWED) if each in works):
        yield against(work, [JAVA], "per_second", 2)
        yield against(work, [PYRALLEL, FASTSTREAM], "per_second", 10)
    for work in (each for each in (SHORT, LONG) if each in works):
        yield against(work, [JAVA], "per_cpu_second", 3 if work is LONG else 2)
        yield against(work, [ASYNCIO], "per_second", 0.75)
        yield against(work, [ASYNCIO], "per_cpu_second", 0.75)
    one, two = (results[COMPUTE.name, f"{PABAL}, processes={n}"].per_second for n in (1, 2))
    yield verdict(
        "Two processes: 1.7x one, records a second", f"{two / one:.2f}x", two >= 1.7 * one
    )


if __name__ == "__main__":
    main()
