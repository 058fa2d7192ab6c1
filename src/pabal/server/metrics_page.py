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
_ADDING_GAUGES = {
    "pabal_consumer_concurrency",
    "process_open_fds",
    "process_resident_memory_bytes",
    "process_virtual_memory_bytes",
}
_Family = tuple[str, str, str, list[tuple[str, dict[str, str], float]]]
"""A name, its meaning, its type and its samples."""


class Exposition:
    """The library shares counters among workers. What is read off a worker's parts is shared here.

    Each worker keeps its latest in a file, and the one that answers adds them up.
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
            yield from self._own()
            return
        yield from MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        # This worker's too come from its file, so that no sum goes back between two scrapes.
        files = [file.read_bytes() for file in sorted(self._folder.glob("*.json"))]
        yield from _added(
            f for file in files for f in msgspec.json.decode(file, type=list[_Family])
        )

    def _own(self) -> Iterator[Metric]:
        yield from ConsumerCollector(*self._wiring.consumers).collect()
        yield from metrics.TIME_TO_VENDOR.collect()
        yield from metrics.CALL_TIME.collect()
        if isinstance(judge := self._wiring.parts.get("alerts"), Evaluator):
            yield from judge.collect()

    async def _share(self) -> None:
        if self._folder is None:
            return
        families = [
            (family.name, family.documentation, family.type, [s[:3] for s in family.samples])
            for family in (*self._own(), *PROCESS_COLLECTOR.collect())
        ]
        draft = self._folder / f"{os.getpid()}.draft"
        # A full or swept folder leaves the figures stale, which is no reason to stop sending.
        with suppress(OSError):
            draft.write_bytes(msgspec.json.encode(families))
            draft.replace(draft.with_suffix(".json"))


def _added(families: Iterable[_Family]) -> Iterator[Metric]:
    """Counts add up. Of a gauge that two workers give, as in a handover, the higher stands."""
    merged: dict[tuple[str, str, str], dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
    for name, meaning, kind, samples in families:
        values = merged.setdefault((name, meaning, kind), {})
        adds = kind != "gauge" or name in _ADDING_GAUGES
        for sample, labels, value in samples:
            key = sample, tuple(labels.items())
            values[key] = values.get(key, 0) + value if adds else max(values.get(key, value), value)
    for description, values in merged.items():
        family = Metric(*description)
        for (sample, pairs), value in values.items():
            family.add_sample(sample, dict(pairs), value)
        yield family
