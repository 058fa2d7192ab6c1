"""Hands changed credentials to the parts of a process that use them."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from pabal.framework.wiring import Wiring
from pabal.providers.credentials import check_ca_file
from pabal.providers.vendor import BadCredentials
from pabal.settings import Settings
from pabal.settings.credentials import (
    credential_files,
    credential_tables,
    credentials_in,
    other_changes,
)

logger = logging.getLogger(__name__)

_SETTINGS_FILE = "settings"


class _Version(NamedTuple):
    table: Struct
    file_digests: list[bytes | None]

    @classmethod
    def of(cls, table: Struct) -> "_Version":
        return cls(table, [digest_of(file) for file in credential_files(table)])

    def has_credentials_of(self, other: "_Version") -> bool:
        same_keys = credentials_in(self.table) == credentials_in(other.table)
        return same_keys and self.file_digests == other.file_digests


class Reloader:
    """Knows the credentials in use, table by table, so that a bad one holds up no other.

    Get it from `wiring.shared` before reading a credential file, or a change could be missed.
    """

    def __init__(self, wiring: Wiring) -> None:
        tables = credential_tables(wiring.settings)
        self._in_use = {name: _Version.of(table) for name, table in tables.items()}
        self._listeners: dict[str, list[Callable[[Any], None]]] = {}
        self.failures: dict[str, str] = {}
        """For each table whose new credentials are not in use, why not."""

    def on_change(self, table: str, use: Callable[[Any], None]) -> None:
        """Call `use` with the table, such as `providers.ios`, whenever its credentials change.

        To refuse them, it raises `BadCredentials` and keeps what it has.
        """
        self._listeners.setdefault(table, []).append(use)
        # Loaded now, so that there is an old one to keep if it goes bad before its first use.
        with suppress(BadCredentials):
            check_ca_file(getattr(self._in_use[table].table, "ca_file", None))

    def apply(self, settings: Settings) -> list[str]:
        """Put the changed credentials into use, and return the names of their tables."""
        tables, reloaded, failures = credential_tables(settings), [], {}
        for name in sorted(self._listeners.keys() & tables.keys()):
            new = _Version.of(tables[name])
            if new.has_credentials_of(self._in_use[name]):
                continue
            if failure := self._use(name, new):
                failures[name] = failure
            else:
                reloaded.append(name)
        self._report(failures)
        return reloaded

    def refuse_settings(self, cause: str) -> None:
        """Report that the settings could not be read, so that nothing was reloaded."""
        self._report(self.failures | {_SETTINGS_FILE: cause})

    def _use(self, name: str, new: _Version) -> str | None:
        if keys := other_changes(self._in_use[name].table, new.table):
            # The new key may belong to the new account or address, and fail with the old.
            return f"{', '.join(keys)} changed too, which needs a restart"
        try:
            for use in self._listeners[name]:
                use(new.table)
        except BadCredentials as error:
            return str(error)
        except Exception as error:  # A plug-in's, whose text may quote the secret.
            return f"loading them raised {type(error).__name__}"
        self._in_use[name] = new
        return None

    def _report(self, failures: dict[str, str]) -> None:
        for name, cause in failures.items() - self.failures.items():
            fields = {"table": name, "cause": cause}
            logger.error("could not reload credentials; the old ones stay in use", extra=fields)
        self.failures = failures


def digest_of(path: Path) -> bytes | None:
    """Return a digest of a file's content, or None if it is not a readable, ordinary file.

    Content is compared because times and inodes mislead where symbolic links are swapped.
    """
    try:
        return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
    except OSError:
        return None
