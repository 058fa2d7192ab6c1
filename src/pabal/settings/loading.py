"""Reads the settings, and refuses what cannot work with the name of the key at fault."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from pabal.domain.field_errors import invalid_field
from pabal.domain.messages import LANES, DeviceKind, InvalidField, Lane
from pabal.providers.registry import PROVIDER_TYPES
from pabal.settings.environment import override
from pabal.settings.model import LANE_DEFAULTS, LaneSettings, Name, ProviderEntry, Settings

DEFAULT_FILE = Path("pabal.toml")
T = TypeVar("T")
Tables = dict[str, Any]


class BadSettings(Exception):
    pass


def load_settings(file: Path | None, environment: Mapping[str, str] = os.environ) -> Settings:
    """With no `file`, reads pabal.toml if there is one."""
    path = file or DEFAULT_FILE
    try:
        document = tomllib.loads(path.read_text("utf-8-sig")) if file or path.exists() else {}
        override(document, environment)
        return _Reader(path.absolute().parent).settings(document)
    except OSError as error:
        raise BadSettings(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"{path}: is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(f"{path}: is not valid TOML: {error}") from None
    except InvalidField as error:
        raise BadSettings(f"{path}: {error.field}: {error}") from None


class _Reader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def settings(self, document: Tables) -> Settings:
        lanes = self._lanes(self._read(document.pop("lanes", {}), Tables, "lanes"))
        providers = self._read(document.pop("providers", {}), Tables, "providers")
        settings = self._read(document, Settings, "")
        settings = replace(
            settings,
            data_dir=self._folder / settings.data_dir,
            kafka=settings.kafka and dict(_dotted(settings.kafka)),
            lanes=lanes,
            providers={name: self._provider(name, table) for name, table in providers.items()},
        )
        _check(settings)
        return settings

    def _lanes(self, tables: Tables) -> dict[Lane, LaneSettings]:
        for name in tables.keys() - LANES:
            raise InvalidField(f"lanes.{name}", f"is not one of {', '.join(LANES)}")
        lanes = {}
        for lane, defaults in LANE_DEFAULTS.items():
            given = self._read(tables.get(lane, {}), Tables, f"lanes.{lane}")
            lanes[lane] = self._read(asdict(defaults) | given, LaneSettings, f"lanes.{lane}")
        return lanes

    def _provider(self, name: str, table: object) -> ProviderEntry:
        where = f"providers.{name}"
        self._read(name, Name, where)
        keys = self._read(table, Tables, where)
        kind: DeviceKind = keys.pop("type", None)
        if not isinstance(kind, str) or kind not in PROVIDER_TYPES:
            raise InvalidField(f"{where}.type", f"must be one of {', '.join(PROVIDER_TYPES)}")
        return ProviderEntry(name, kind, self._read(keys, PROVIDER_TYPES[kind].settings, where))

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
    """TOML reads an unquoted `bootstrap.servers` as a table within a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check(settings: Settings) -> None:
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
    served: dict[tuple[str, str], str] = {}
    for name, kind, provider in settings.providers.values():
        if (other := served.setdefault((provider.app, kind), name)) != name:
            reason = f"app {provider.app!r} already has the {kind} provider {other!r}"
            raise InvalidField(f"providers.{name}.app", reason)
