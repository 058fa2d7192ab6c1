"""Which settings are credentials, and so can change while Pabal runs. No I/O."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, fields

from pabal.settings.alerts import ReceiverSettings
from pabal.settings.model import Settings

# By name, so that a plug-in's credentials are covered too.
_CREDENTIAL = re.compile(
    r"(.*_)?(key|key_id|secret|token|username|password|credentials|cert|certificate|ca)(_file)?"
)


def credential_tables(settings: Settings) -> dict[str, Struct]:
    """Return the tables whose credentials can be reloaded, by their names in the file."""
    tables: dict[str, Struct] = {"callbacks": settings.callbacks}
    tables |= {f"providers.{name}": entry.settings for name, entry in settings.providers.items()}
    tables |= {f"alerts.receivers.{name}": each for name, each in settings.alerts.receivers.items()}
    if settings.console.oidc:
        tables["console.oidc"] = settings.console.oidc
    return tables


def credentials_in(table: Struct) -> dict[str, Any]:
    """Return a table's credentials by key. A receiver's keys all count: its URL may be a secret."""
    return {
        key: value
        for key, value in asdict(table).items()
        if isinstance(table, ReceiverSettings) or _CREDENTIAL.fullmatch(key)
    }


def credential_files(table: Struct) -> list[Path]:
    return [value for value in credentials_in(table).values() if isinstance(value, Path)]


def other_changes(old: Struct, new: Struct) -> list[str]:
    """Return the keys, other than credentials, in which two versions of a table differ."""
    if type(old) is not type(new):
        return ["type"]
    keys = asdict(old).keys() - credentials_in(old).keys()
    return sorted(key for key in keys if getattr(old, key) != getattr(new, key))


def changes_needing_restart(old: Settings, new: Settings) -> list[str]:
    """Return the names of the changed settings that a reload does not apply."""
    before, after = credential_tables(old), credential_tables(new)
    names = list(before.keys() ^ after.keys())
    for table in before.keys() & after.keys():
        names += [f"{table}.{key}" for key in other_changes(before[table], after[table])]
    names += _differing(asdict(old.alerts), asdict(new.alerts), "alerts.")
    names += _differing(old.kafka or {}, new.kafka or {}, "kafka.")
    names += [
        each.encode_name
        for each in fields(Settings)
        if getattr(old, each.name) != getattr(new, each.name)
    ]
    compared_by_key = {"providers", "callbacks", "console", "kafka", "alerts", "alerts.receivers"}
    return sorted(set(names) - compared_by_key)


def _differing(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str) -> list[str]:
    return [prefix + key for key in old.keys() | new.keys() if old.get(key) != new.get(key)]
