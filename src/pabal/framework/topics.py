"""The names of the platform's topics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pabal.domain.events import Event
from pabal.domain.messages import LANES, Lane
from pabal.framework.event_records import encode_events
from pabal.log import Produce, Topic
from pabal.settings import Settings

RETRY_TIERS = {"10s": 10, "2m": 120, "30m": 1800}
"""Each retry topic's longest wait in seconds. Longer waits go to the database.

Similar waits share a topic, so that a buffer full of long ones delays no short one.
"""

_DEAD_LETTER_RETENTION = 14 * 86_400


@dataclass(frozen=True)
class Topics:
    prefix: str

    def resolve(self, lane: Lane) -> str:
        return f"{self.prefix}.resolve.{lane}"

    def send(self, lane: Lane, route: str) -> str:
        return f"{self.prefix}.send.{lane}.{route}"

    def retry(self, lane: Lane, tier: str) -> str:
        return f"{self.prefix}.retry.{lane}.{tier}"

    def receipts(self, lane: Lane) -> str:
        return f"{self.prefix}.receipts.{lane}"

    def fallback(self, lane: Lane) -> str:
        return f"{self.prefix}.fallback.{lane}"

    def schedule(self, lane: Lane) -> str:
        return f"{self.prefix}.schedule.{lane}"

    def requests(self, caller: str) -> str:
        return f"{self.requests_group}.{caller}"

    def caller_of(self, topic: str) -> str | None:
        """Return the caller whose request topic this is, or None for any other topic."""
        start = self.requests("")
        return topic[len(start) :] or None if topic.startswith(start) else None

    @property
    def requests_group(self) -> str:
        return f"{self.prefix}.requests"

    @property
    def callbacks(self) -> str:
        return f"{self.prefix}.callbacks"

    @property
    def digests(self) -> str:
        return f"{self.prefix}.digests"

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    def all(self, routes: Iterable[str], retention: int, *, follow_ups: bool) -> list[Topic]:
        """Return the topics to create. `follow_ups` adds those for vendors' receipts."""
        names = [self.events, *map(self.resolve, LANES)]
        names += [self.send(lane, route) for route in routes for lane in LANES]
        names += [self.retry(lane, tier) for lane in LANES for tier in RETRY_TIERS]
        names += [
            *map(self.schedule, LANES),
            *map(self.fallback, LANES),
            self.callbacks,
            self.digests,
        ]
        if follow_ups:
            names += map(self.receipts, LANES)
        dead_letters = Topic(self.dead_letters, max(retention, _DEAD_LETTER_RETENTION))
        return [*(Topic(name, retention) for name in names), dead_letters]

    def to_history(self, events: Sequence[Event]) -> list[Produce]:
        return [Produce(self.events, value) for value in encode_events(events)]


def topics_of(settings: Settings) -> list[Topic]:
    """Return the topics that these settings need, apart from callers' request topics."""
    return Topics(settings.topics.prefix).all(
        settings.routes, settings.topics.retention, follow_ups=bool(settings.channels)
    )
