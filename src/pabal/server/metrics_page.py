"""The /metrics page, which is the same whichever worker answers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from prometheus_client import PROCESS_COLLECTOR, REGISTRY, generate_latest
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector

from pabal.alerts.stage import Evaluator
from pabal.consumer.metrics import ConsumerCollector
from pabal.framework.wiring import Wiring
from pabal.infra import metrics

_SHARING_INTERVAL = 1.0
_SUMMED_GAUGES = {
    "pabal_consumer_concurrency",
    "process_open_fds",
    "process_resident_memory_bytes",
    "process_virtual_memory_bytes",
}
_Family = tuple[str, str, str, list[tuple[str, dict[str, str], float]]]
"""A metric family in a worker's file: its name, help text, type and samples."""


class MetricsPage:
    """Renders Prometheus metrics for this process, or for all workers under `--workers`.

    prometheus_client shares ordinary counters among workers. Metrics that are read at scrape time,
    such as consumer lag, are shared here: each worker writes its latest values to a file, and the
    worker that answers the scrape merges the files.
    """

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._folder = Path(folder) if folder else None
        if self._folder:
            wiring.repeat("metrics", _SHARING_INTERVAL, self._share)

    async def page(self) -> bytes:
        await self._share()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        if self._folder is None:
            yield from REGISTRY.collect()
            yield from self._collect_own()
            return
        yield from MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        # This worker's too come from its file, so that no sum goes back between two scrapes.
        files = [file.read_bytes() for file in sorted(self._folder.glob("*.json"))]
        yield from _merge_workers(
            f for file in files for f in msgspec.json.decode(file, type=list[_Family])
        )

    def _collect_own(self) -> Iterator[Metric]:
        yield from ConsumerCollector(*self._wiring.consumers).collect()
        yield from metrics.TIME_TO_VENDOR.collect()
        yield from metrics.CALLER_TIME_TO_VENDOR.collect()
        yield from metrics.CALL_TIME.collect()
        if isinstance(evaluator := self._wiring.parts.get("alerts"), Evaluator):
            yield from evaluator.collect()

    async def _share(self) -> None:
        """Write this worker's scrape-time metrics to its file, if there are several workers."""
        if self._folder is None:
            return
        families = [
            (family.name, family.documentation, family.type, [s[:3] for s in family.samples])
            for family in (*self._collect_own(), *PROCESS_COLLECTOR.collect())
        ]
        draft = self._folder / f"{os.getpid()}.draft"
        # A full or swept folder leaves the figures stale, which is no reason to stop sending.
        with suppress(OSError):
            draft.write_bytes(msgspec.json.encode(families))
            draft.replace(draft.with_suffix(".json"))


def _merge_workers(families: Iterable[_Family]) -> Iterator[Metric]:
    """Merge the workers' metrics: sum the counts, and take the highest value of most gauges.

    Two workers report the same gauge while a partition moves from one to the other.
    """
    merged: dict[tuple[str, str, str], dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
    for name, documentation, kind, samples in families:
        values = merged.setdefault((name, documentation, kind), {})
        adds = kind != "gauge" or name in _SUMMED_GAUGES
        for sample, labels, value in samples:
            key = sample, tuple(labels.items())
            values[key] = values.get(key, 0) + value if adds else max(values.get(key, value), value)
    for description, values in merged.items():
        family = Metric(*description)
        for (sample, pairs), value in values.items():
            family.add_sample(sample, dict(pairs), value)
        yield family
