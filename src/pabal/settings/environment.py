"""Overrides from environment variables, such as `PABAL_REDIS__URL`."""

from collections.abc import Mapping
from typing import Any

from pabal.settings.model import Settings

REQUIRE_DATA_DIR = "PABAL_REQUIRE_DATA_DIR"
"""Set by the container image, whose own disk goes when the container does."""

_PLAIN_KEYS = {"listen", "public_url", "region", "data_dir"}
_TABLES = set(Settings.__struct_fields__) - _PLAIN_KEYS


def requires_data_dir(environment: Mapping[str, str]) -> bool:
    """Return whether embedded storage may be used only with an explicit `data_dir`."""
    return environment.get(REQUIRE_DATA_DIR, "").lower() not in ("", "0", "false")


def override(document: dict[str, Any], environment: Mapping[str, str]) -> None:
    """Write each `PABAL_` variable that names a setting into the parsed file, in place."""
    for variable, value in environment.items():
        if not variable.startswith("PABAL_"):
            continue
        *tables, key = variable.removeprefix("PABAL_").lower().split("__")
        # Kubernetes injects PABAL_PORT and the like for a service of that name.
        if tables[0] in _TABLES if tables else key in _PLAIN_KEYS:
            _put(document, tables, key.replace("_", ".") if tables == ["kafka"] else key, value)


def _put(table: dict[str, Any], path: list[str], key: str, value: str) -> None:
    for part in path:
        name = next((name for name in table if _as_variable(name) == part), part)
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            return  # Validation will name this key of the file.
    table[key] = value


def _as_variable(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")
