"""Every setting, with its default and its bounds."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from pabal.domain.messages import DeviceKind, Lane
from pabal.providers.interface import ProviderSettings

DAY = 86_400
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z", max_length=64)]
Positive = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Seconds = Annotated[float, Meta(gt=0, le=DAY)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class TopicSettings(Table, frozen=True):
    prefix: Name = "pabal"
    partitions: Positive = 3
    replication: Positive | None = None
    retention: Positive = 7 * DAY


class RedisSettings(Table, frozen=True):
    url: Annotated[str, Meta(pattern="^rediss?://")]


class DatabaseSettings(Table, frozen=True):
    url: Annotated[str, Meta(pattern="^postgres(ql)?://")]


class LaneSettings(Table, frozen=True):
    concurrency: Positive
    time_limit: Annotated[float, Meta(gt=0, le=120)]
    ttl: Positive
    attempts: Positive
    first_delay: Seconds
    max_delay: Seconds


LANE_DEFAULTS: dict[Lane, LaneSettings] = {
    "realtime": LaneSettings(1000, 10, ttl=600, attempts=20, first_delay=1, max_delay=60),
    "bulk": LaneSettings(1000, 10, ttl=DAY, attempts=20, first_delay=10, max_delay=900),
    "ad": LaneSettings(500, 10, ttl=DAY, attempts=20, first_delay=10, max_delay=900),
}


class ProviderEntry(NamedTuple):
    name: str
    type: DeviceKind
    settings: ProviderSettings


class Settings(Table, frozen=True):
    listen: Annotated[str, Meta(pattern=r"^.+:[0-9]{1,5}\Z")] = "127.0.0.1:8080"
    data_dir: Path = Path("pabal-data")
    kafka: dict[str, Any] | None = None
    redis: RedisSettings | None = None
    database: DatabaseSettings | None = None
    topics: TopicSettings = TopicSettings()
    lanes: dict[Lane, LaneSettings] = {}
    providers: dict[str, ProviderEntry] = {}

    @property
    def host_and_port(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)
