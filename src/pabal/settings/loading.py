"""Reads the settings, and refuses what cannot work with the name of the key at fault."""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import asdict, replace

from pabal.domain.messages import LANES, Channel, InvalidField, Lane
from pabal.infra.field_errors import invalid_field
from pabal.providers.registry import vendor_type, vendor_type_names
from pabal.providers.vendor import PushAdapter
from pabal.settings.environment import override, requires_data_dir
from pabal.settings.kafka_oauth import TokenSource
from pabal.settings.model import LANE_DEFAULTS, LaneSettings, PushEntry, Settings, VendorEntry
from pabal.settings.sms import SmsSettings
from pabal.settings.table import Name
from pabal.settings.value_files import read_value_files

DEFAULT_FILE = Path("pabal.toml")
_NO_LASTING_DISK = (
    "is not set, and this container's own disk would vanish with the messages on it:"
    " give kafka, redis and database, or mount a volume and name it in PABAL_DATA_DIR"
)
T = TypeVar("T")
Tables = dict[str, Any]


class BadSettings(Exception):
    """The settings cannot be used. The text names the key at fault, and why."""


def load_settings(
    file: Path | None,
    environment: Mapping[str, str] = os.environ,
    on_file: Callable[[Path], None] = lambda _: None,
) -> Settings:
    """Read a settings file, by default pabal.toml if it exists, and apply the environment.

    `on_file` is told of each file that a value is taken from. Raises `BadSettings`.
    """
    path = file or DEFAULT_FILE

    def locate(name: str) -> Path:
        on_file(found := path.absolute().parent / Path(name).expanduser())
        return found

    try:
        document = tomllib.loads(path.read_text("utf-8-sig")) if file or path.exists() else {}
        override(document, environment)
        read_value_files(document, locate)
        settings = _Reader(path.absolute().parent).settings(document)
        if requires_data_dir(environment) and not (settings.kafka or document.get("data_dir")):
            raise InvalidField("data_dir", _NO_LASTING_DISK)
        return settings
    except OSError as error:
        raise BadSettings(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"{path}: is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(f"{path}: is not valid TOML: {error}") from None
    except InvalidField as error:
        raise BadSettings(f"{path}: {error.field}: {error}") from None


class _Reader:
    """Converts parsed TOML to `Settings`, resolving paths against the file's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def settings(self, document: Tables) -> Settings:
        lanes = self._lanes(self._read(document.pop("lanes", {}), Tables, "lanes"))
        providers = self._read(document.pop("providers", {}), Tables, "providers")
        settings = self._read(document, Settings, "")
        countries = settings.sms.countries
        settings = replace(
            settings,
            region=settings.region.upper(),
            sms=SmsSettings(countries and tuple(map(str.upper, countries))),
            data_dir=self._folder / settings.data_dir,
            kafka=settings.kafka and self._kafka(settings.kafka),
            lanes=lanes,
            providers={name: self._provider(name, table) for name, table in providers.items()},
        )
        _check(settings)
        return settings

    def _kafka(self, table: Tables) -> Tables:
        """Return librdkafka's properties, with `[kafka.oauth]` as their `oauth_cb`."""
        properties = dict(_dotted({name: v for name, v in table.items() if name != "oauth"}))
        if "oauth_cb" in properties:
            raise InvalidField("kafka.oauth_cb", "cannot be given here: use [kafka.oauth]")
        if "oauth" not in table:
            return properties
        for name in ("sasl.mechanism", "sasl.mechanisms"):
            if properties.pop(name, "OAUTHBEARER") != "OAUTHBEARER":
                raise InvalidField(f"kafka.{name}", "must be OAUTHBEARER with [kafka.oauth]")
        source: TokenSource = self._read(table["oauth"], TokenSource, "kafka.oauth")  # type: ignore[arg-type]
        sasl = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
        return sasl | properties | {"oauth_cb": source}

    def _lanes(self, tables: Tables) -> dict[Lane, LaneSettings]:
        for name in tables.keys() - LANES:
            raise InvalidField(f"lanes.{name}", f"is not one of {', '.join(LANES)}")
        lanes = {}
        for lane, defaults in LANE_DEFAULTS.items():
            given = self._read(tables.get(lane, {}), Tables, f"lanes.{lane}")
            lanes[lane] = self._read(asdict(defaults) | given, LaneSettings, f"lanes.{lane}")
        return lanes

    def _provider(self, name: str, table: object) -> PushEntry | VendorEntry:
        where = f"providers.{name}"
        self._read(name, Name, where)
        keys = self._read(table, Tables, where)
        kind = self._read(keys.pop("type", ""), str, f"{where}.type")
        try:
            adapter = vendor_type(kind)
        except ValueError as error:
            raise InvalidField(f"{where}.type", str(error)) from None
        if adapter is None:
            known = ", ".join(vendor_type_names())
            raise InvalidField(f"{where}.type", f"must be one of {known}")
        settings: Any = self._read(keys, adapter.settings_type, where)
        if issubclass(adapter, PushAdapter):
            return PushEntry(name, adapter, settings)
        return VendorEntry(name, adapter, settings)

    def _read(self, value: object, shape: type[T], where: str) -> T:
        try:
            # Not strict, because a variable's value is always text.
            return msgspec.convert(value, shape, strict=False, dec_hook=self._path)
        except msgspec.ValidationError as error:
            raise invalid_field(error, where) from None

    def _path(self, _type: type, value: object) -> Path:
        if not isinstance(value, str):
            raise TypeError("Expected a path")
        return self._folder / Path(value).expanduser()


def _dotted(table: Tables, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten nested tables to dotted keys, since TOML nests an unquoted `bootstrap.servers`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_country(code: str) -> bool:
    if code == "KR":  # Spares most installations the slow import.
        return True
    import phonenumbers

    return code in phonenumbers.SUPPORTED_REGIONS


def _check(settings: Settings) -> None:
    """Raise `InvalidField` for settings that are valid one by one, but not together."""
    cluster = {"kafka": settings.kafka, "redis": settings.redis, "database": settings.database}
    missing = [name for name, table in cluster.items() if table is None]
    if 0 < len(missing) < len(cluster):
        reason = "is missing: give kafka, redis and database together, or none of them"
        raise InvalidField(" and ".join(missing), reason)
    if settings.kafka is not None and not settings.kafka.get("bootstrap.servers"):
        raise InvalidField("kafka.bootstrap.servers", "is required")
    if settings.host_and_port[1] > 65535:
        raise InvalidField("listen", "has a port above 65535")
    for lane, limits in settings.lanes.items():
        if limits.ttl > settings.topics.retention:
            raise InvalidField(f"lanes.{lane}.ttl", "is longer than topics.retention")
    if not _is_country(settings.region):
        raise InvalidField("region", "is not a country's two-letter code")
    for code in settings.sms.countries or ():
        if not _is_country(code):
            raise InvalidField("sms.countries", f"{code!r} is not a two-letter code such as KR")
    if oidc := settings.console.oidc:
        if not (oidc.redirect_url or settings.public_url):
            raise InvalidField("console.oidc.redirect_url", "is required, unless public_url is set")
        for app in sorted(oidc.roles.marketed_apps - settings.apps):
            raise InvalidField("console.oidc.roles.marketer", f"{app!r} is not a known app")
    defaults: dict[tuple[str, str], str] = {}
    for name, adapter, provider in settings.push_providers:
        kind = adapter.device_kind
        if name in get_args(Channel):
            raise InvalidField(
                f"providers.{name}", "is a channel's name, and would share its topics"
            )
        if provider.default and (other := defaults.setdefault((provider.app, kind), name)) != name:
            reason = f"app {provider.app!r} already has the default {kind} provider {other!r}"
            raise InvalidField(f"providers.{name}.default", reason)
