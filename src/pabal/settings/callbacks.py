"""The `[callbacks]` table."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from pabal.settings.table import DAY, Positive, Seconds, SettingsTable


class CallbackSettings(SettingsTable, frozen=True):
    """How status callbacks are posted to callers, and retried. Times are in seconds."""

    concurrency: Annotated[int, Meta(ge=1, le=256)] = 32
    """Requests in flight to each caller's receiver, in each process."""
    time_limit: Annotated[float, Meta(gt=0, le=120)] = 10
    first_delay: Seconds = 1
    max_delay: Seconds = 900
    give_up_after: Positive = DAY
    ca_file: Path | None = None
    """Trusted in place of the public authorities."""
