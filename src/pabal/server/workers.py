"""Runs several serving processes on one listening socket."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import wait

from pabal.server.platform import PartDied


def run_workers(count: int, work: Callable[[], None]) -> None:
    """Run `work` in `count` processes, and block until all have exited.

    SIGHUP is passed on to them. Another signal, or the exit of any one, stops the rest. Raises
    `PartDied` if one of them failed.
    """
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=work) for _ in range(count)]

    def stop(*_: object) -> None:
        for worker in workers:
            worker.terminate()

    def reload(*_: object) -> None:
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, signal.SIGHUP)

    with tempfile.TemporaryDirectory(prefix="pabal-metrics-") as shared_metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared_metrics
        for worker in workers:
            worker.start()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)
        signal.signal(signal.SIGHUP, reload)
        wait([worker.sentinel for worker in workers])
        stop()
        for worker in workers:
            worker.join()
    # A worker that was still starting had no handler for the signal yet, and no work to drain.
    if any(worker.exitcode not in (0, -signal.SIGTERM) for worker in workers):
        raise PartDied("a worker died")
