"""Reads the settings again when one of their files changes, or on SIGHUP."""

import asyncio
import logging
import signal
from contextlib import suppress
from pathlib import Path

from pabal.framework.reloading import Reloader, digest_of
from pabal.framework.wiring import Wiring
from pabal.settings import BadSettings, Settings, load_settings
from pabal.settings.credentials import changes_needing_restart, credential_files, credential_tables
from pabal.settings.loading import DEFAULT_FILE

logger = logging.getLogger(__name__)

INTERVAL = 1.0


class SettingsWatcher:
    """Watches the settings file, its `from_file` values, and the key and certificate files.

    A change counts once two readings agree, so that a file which is still being written, or the
    first of a pair, is not loaded. Make it on the event loop: it takes over SIGHUP.
    """

    def __init__(self, config: Path | None, settings: Settings) -> None:
        self._config, self._started_with = config, settings
        path = config or DEFAULT_FILE
        self._is_pipe = path.exists() and not path.is_file()
        self._files = {path}
        self._last_read: dict[Path, bytes | None] = {}
        self._last_loaded: dict[Path, bytes | None] = {}
        self._kafka_files = {
            f"kafka.{key}": (Path(value), digest_of(Path(value)))
            for key, value in (settings.kafka or {}).items()
            if key.startswith("ssl.") and key.endswith(".location")
        }
        """With their digests at start-up, which is the only time that librdkafka reads them."""
        self._files.update(file for file, _ in self._kafka_files.values())
        self._needing_restart: list[str] = []
        self._asked = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)

    def add_to(self, wiring: Wiring) -> None:
        reloader = wiring.shared(Reloader)
        wiring.repeat("reload", 0, lambda: self._watch(reloader))

    async def _watch(self, reloader: Reloader) -> None:
        """Wait one interval, or until SIGHUP, and reload if that is due."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._asked.wait(), INTERVAL)
        was_asked = self._asked.is_set()
        self._asked.clear()
        digests = await asyncio.to_thread(lambda: {file: digest_of(file) for file in self._files})
        is_settled, self._last_read = digests == self._last_read, digests
        if was_asked or (is_settled and digests != self._last_loaded):
            self._last_loaded = digests
            await self._reload(reloader, was_asked)

    async def _reload(self, reloader: Reloader, was_asked: bool) -> None:
        if was_asked:
            logger.info("reloading credentials on SIGHUP")
            reloader.failures = {}  # So that those which remain are logged again.
        try:
            settings = await asyncio.to_thread(self._load)
        except BadSettings as error:
            reloader.refuse_settings(str(error))
            self._last_loaded = {}  # It may need a file that is not watched yet, so keep trying.
            return
        if tables := reloader.apply(settings):
            logger.info("reloaded credentials", extra={"tables": tables})
        elif was_asked and not reloader.failures:
            logger.info("no credentials have changed")
        changed = changes_needing_restart(self._started_with, settings) + [
            key
            for key, (file, first) in self._kafka_files.items()
            if self._last_read[file] != first
        ]
        if changed and (was_asked or changed != self._needing_restart):
            logger.warning("changed settings need a restart", extra={"settings": changed})
        self._needing_restart = changed

    def _load(self) -> Settings:
        """Read the settings, and watch every file that they name."""
        if self._is_pipe:  # It cannot be read twice.
            settings = self._started_with
        else:
            settings = load_settings(self._config, on_file=self._files.add)
        for table in credential_tables(settings).values():
            self._files.update(credential_files(table))
        return settings
