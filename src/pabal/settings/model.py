"""Every setting, with its default and its bounds."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, field

from pabal.domain.messages import BUILT_IN_CHANNELS, DEFAULT_APP, TEST_ROUTE, Channel, Lane
from pabal.domain.push_routes import PushRoutes
from pabal.infra.field_errors import matching
from pabal.providers.vendor import PushAdapter, PushSettings, Vendor, VendorSettings
from pabal.settings.ads import AdSettings
from pabal.settings.alerts import AlertSettings
from pabal.settings.callbacks import CallbackSettings
from pabal.settings.console import ConsoleSettings
from pabal.settings.devices import DeviceSettings
from pabal.settings.history import HistorySettings
from pabal.settings.inbox import InboxSettings
from pabal.settings.sms import SmsSettings
from pabal.settings.table import DAY, Name, Positive, Seconds, SettingsTable

LOG_FILE, STATE_FILE, STORE_FILE = "log.db", "state.db", "store.db"
"""The embedded back ends, in `data_dir`."""

_HostAndPort = Annotated[str, matching(r"^.+:[0-9]{1,5}\Z", "a host and port, as in 0.0.0.0:8080")]
_PublicUrl = Annotated[
    str,
    matching(
        r"^https?://[^\s/?#]+(/[^\s?#]*)?\Z", "a URL with no query, as in https://pabal.example.com"
    ),
]
_Region = Annotated[str, matching(r"^[A-Za-z]{2}\Z", "a country's two-letter code, such as KR")]


class TopicSettings(SettingsTable, frozen=True):
    """The `[topics]` table. `retention` is in seconds."""

    prefix: Name = "pabal"
    partitions: Positive = 3
    replication: Positive | None = None
    retention: Positive = 7 * DAY
    manage: bool = True
    """Whether Pabal may create topics and raise their retention, where Kafka lets it."""


class RedisSettings(SettingsTable, frozen=True):
    url: Annotated[
        str,
        matching(
            r"^rediss?(\+sentinel|\+proxy)?://",
            "a URL that starts with redis:// or rediss://, redis+sentinel:// or redis+proxy://",
        ),
    ]


class DatabaseSettings(SettingsTable, frozen=True):
    url: Annotated[str, matching("^postgres(ql)?://", "a URL that starts with postgresql://")]


class LaneSettings(SettingsTable, frozen=True):
    """One `[lanes.NAME]` table: sends in flight, time limits and retries. Times are in seconds."""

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


class ReceiptSettings(SettingsTable, frozen=True):
    """The `[receipts]` table. `window` is the seconds in which a receipt is expected."""

    window: Annotated[float, Meta(ge=1, le=1200)] = 60


class PushEntry(NamedTuple):
    """A configured push provider."""

    name: str
    adapter: type[PushAdapter[Any]]
    settings: PushSettings


class VendorEntry(NamedTuple):
    """A configured provider that shares its channels with others, by weight."""

    name: str
    adapter: type[Vendor[Any]]
    settings: VendorSettings


class Settings(SettingsTable, frozen=True):
    """All the settings of an installation, as `load_settings` returns them."""

    listen: _HostAndPort = "127.0.0.1:8080"
    public_url: _PublicUrl | None = None
    region: _Region = "KR"
    named_apps: list[Name] = field(default_factory=list, name="apps")
    """Apps that need no push provider, such as one that only sends texts."""
    data_dir: Path = Path("pabal-data")
    kafka: dict[str, Any] | None = None
    redis: RedisSettings | None = None
    database: DatabaseSettings | None = None
    topics: TopicSettings = TopicSettings()
    lanes: dict[Lane, LaneSettings] = {}
    receipts: ReceiptSettings = ReceiptSettings()
    sms: SmsSettings = SmsSettings()
    ads: AdSettings = AdSettings()
    alerts: AlertSettings = AlertSettings()
    devices: DeviceSettings = DeviceSettings()
    history: HistorySettings = HistorySettings()
    inbox: InboxSettings = InboxSettings()
    callbacks: CallbackSettings = CallbackSettings()
    console: ConsoleSettings = ConsoleSettings()
    providers: dict[str, Any] = {}
    """A `PushEntry` or a `VendorEntry` by name. The reader cannot take a union of the two."""

    @property
    def push_providers(self) -> list[PushEntry]:
        return [entry for entry in self.providers.values() if isinstance(entry, PushEntry)]

    @property
    def push_routes(self) -> PushRoutes:
        """The push providers for each app and kind of device."""
        entries = sorted(self.push_providers, key=lambda entry: not entry.settings.default)
        return PushRoutes(
            (table.app, adapter.device_kind, name) for name, adapter, table in entries
        )

    @property
    def apps(self) -> set[str]:
        """The default app, those that `apps` names, and every app that has a push provider."""
        return {
            DEFAULT_APP,
            *self.named_apps,
            *(entry.settings.app for entry in self.push_providers),
        }

    @property
    def vendors(self) -> list[VendorEntry]:
        """The providers of every channel but push."""
        return [entry for entry in self.providers.values() if isinstance(entry, VendorEntry)]

    @property
    def channels(self) -> dict[Channel, dict[str, int]]:
        """The channels whose provider is chosen at sending, each with its providers' weights."""
        channels: dict[Channel, dict[str, int]] = {}
        for name, _, vendor in self.vendors:
            for channel in vendor.channels():
                channels.setdefault(channel, {})[name] = vendor.weight
        return channels

    @property
    def channels_in_use(self) -> list[Channel]:
        """Every channel that has a provider."""
        push: list[Channel] = ["push"] if self.push_providers else []
        return [*push, *self.channels]

    @property
    def routes(self) -> list[str]:
        """The names that have send topics: push providers, other channels in use, test traffic."""
        real = [*(entry.name for entry in self.push_providers), *self.channels]
        return [*real, *BUILT_IN_CHANNELS, TEST_ROUTE]

    @property
    def erasures_kept_for(self) -> float:
        """The seconds for which an erasure is remembered, so that no replayed event undoes it."""
        # Twice the retention: Kafka deletes a segment only once its newest record is that old.
        return 2 * self.topics.retention + self.history.days * DAY

    @property
    def host_and_port(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)
