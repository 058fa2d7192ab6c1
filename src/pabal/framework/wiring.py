"""What a role uses to add its consumers and periodic tasks to a process."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from typing import Any, Protocol, TypeVar

from msgspec.json import Decoder

from pabal.consumer import ParallelConsumer, Retry
from pabal.domain.messages import Lane
from pabal.framework.backends import Backends
from pabal.framework.topics import Topics
from pabal.infra.periodic import PeriodicTask
from pabal.settings import Settings

T = TypeVar("T")

REFRESH_INTERVAL = 0.5
"""Seconds between two readings of remote settings."""

# A stage fails only when a back end is unavailable, so it retries without a limit.
_UNTIL_IT_WORKS = Retry(attempts=None, first_delay=0.1, max_delay=3)


class Part(Protocol):
    async def run(self) -> None:
        """Work until `stop` is called. Ending earlier stops the whole process."""

    def stop(self) -> None: ...


class Wiring:
    """Collects a process's parts. What is put on `stack` is closed once they have all stopped."""

    def __init__(
        self, settings: Settings, backends: Backends, lanes: Collection[Lane], stack: AsyncExitStack
    ) -> None:
        self.settings = settings
        self.backends = backends
        self.lanes = lanes
        self.stack = stack
        self.topics = Topics(settings.topics.prefix)
        self.parts: dict[str, Part] = {}
        self._shared: dict[Callable[..., Any], Any] = {}

    def shared(self, create: Callable[["Wiring"], T]) -> T:
        """Return the process's one `create(wiring)`, which the first call makes."""
        if create not in self._shared:
            self._shared[create] = create(self)
        instance: T = self._shared[create]
        return instance

    @property
    def consumers(self) -> list[ParallelConsumer]:
        return [part for part in self.parts.values() if isinstance(part, ParallelConsumer)]

    def consume(self, stage: str, shape: Any, **options: Any) -> None:
        """Add a consumer in the group of `stage`, which decodes JSON as `shape` (None: bytes)."""
        defaults: dict[str, Any] = {
            "decode": shape and Decoder(shape).decode,
            "retry": _UNTIL_IT_WORKS,
            "dead_letters": self.topics.dead_letters,
            "dead_letter_stubs": True,  # Or junk too large to copy would stop the commits.
            "brake": None,  # Another program's junk in a topic must not stop real messages.
        }
        group = self.backends.log.group(f"{self.topics.prefix}.{stage}")
        self.parts[stage] = ParallelConsumer(group, **defaults | options)

    def repeat(self, name: str, interval: float, work: Callable[[], Awaitable[None]]) -> None:
        """Add a task that calls `work` again and again, `interval` seconds apart."""
        self.parts[name] = PeriodicTask(name, interval, work)
