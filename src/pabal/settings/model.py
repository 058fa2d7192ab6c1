"""Every setting, with its default and its bounds."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from pabal.domain.messages import Channel, DeviceKind, Lane
from pabal.providers.interface import PushSettings
from pabal.providers.vendor import Vendor, VendorSettings
from pabal.settings.ads import AdSettings
from pabal.settings.alerts import AlertSettings
from pabal.settings.callbacks import CallbackSettings
from pabal.settings.history import HistorySettings
from pabal.settings.table import DAY, Name, Positive, Seconds, Table

LOG_FILE, STATE_FILE, STORE_FILE = "log.db", "state.db", "store.db"
"""The embedded back ends, in `data_dir`."""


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


class ReceiptSettings(Table, frozen=True):
    window: Annotated[float, Meta(ge=1, le=1200)] = 60


class PushEntry(NamedTuple):
    name: str
    kind: DeviceKind
    settings: PushSettings


class VendorEntry(NamedTuple):
    name: str
    adapter: type[Vendor[Any]]
    settings: VendorSettings


class Settings(Table, frozen=True):
    listen: Annotated[str, Meta(pattern=r"^.+:[0-9]{1,5}\Z")] = "127.0.0.1:8080"
    public_url: Annotated[str, Meta(pattern=r"^https?://[^\s/?#]+(/[^\s?#]*)?\Z")] | None = None
    region: Annotated[str, Meta(pattern=r"^[A-Z]{2}\Z")] = "KR"
    data_dir: Path = Path("pabal-data")
    kafka: dict[str, Any] | None = None
    redis: RedisSettings | None = None
    database: DatabaseSettings | None = None
    topics: TopicSettings = TopicSettings()
    lanes: dict[Lane, LaneSettings] = {}
    receipts: ReceiptSettings = ReceiptSettings()
    ads: AdSettings = AdSettings()
    alerts: AlertSettings = AlertSettings()
    history: HistorySettings = HistorySettings()
    callbacks: CallbackSettings = CallbackSettings()
    providers: dict[str, Any] = {}
    """A `PushEntry` or a `VendorEntry` by name. The reader cannot take a union of the two."""

    @property
    def push_providers(self) -> list[PushEntry]:
        return [entry for entry in self.providers.values() if isinstance(entry, PushEntry)]

    @property
    def vendors(self) -> list[VendorEntry]:
        return [entry for entry in self.providers.values() if isinstance(entry, VendorEntry)]

    @property
    def channels(self) -> dict[Channel, dict[str, int]]:
        """Those whose vendor is chosen at sending, each with its vendors' weights."""
        channels: dict[Channel, dict[str, int]] = {}
        for name, _, vendor in self.vendors:
            for channel in vendor.channels():
                channels.setdefault(channel, {})[name] = vendor.weight
        return channels

    @property
    def routes(self) -> list[str]:
        return [*(entry.name for entry in self.push_providers), *self.channels]

    @property
    def host_and_port(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)
