"""Replaces a provider's adapter when its credentials change, without disturbing its calls."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pabal.framework.reloading import Reloader
from pabal.framework.wiring import Wiring
from pabal.providers.adapter_errors import report_adapter_error
from pabal.providers.vendor import BadCredentials, PushAdapter, Vendor, VendorSettings

Adapter = TypeVar("Adapter", bound=Vendor[Any])

CLOSE_AFTER = 150.0
"""Seconds that a replaced adapter stays open: longer than any call's time limit may be."""


def follow_credentials(
    wiring: Wiring,
    adapters: dict[str, Adapter],
    on_replace: Callable[[Adapter], None] = lambda _: None,
) -> None:
    """Keep these adapters' credentials current, by replacing them in the dict.

    `on_replace` is given each new adapter, for whatever else holds the old one.
    """
    closer = wiring.shared(_AdapterCloser)

    def replace(name: str, table: Any) -> None:
        old = adapters[name]
        new = type(old)(name, table, old.receipt_url)
        if difference := _difference(old, new):
            closer.close_after(new, 0)
            raise BadCredentials(f"the new credentials {difference}, which needs a restart")
        new.call_budget = old.call_budget
        if hasattr(old, "read_attachment"):
            new.read_attachment = old.read_attachment
        adapters[name] = new
        on_replace(new)
        closer.close_after(old, CLOSE_AFTER)

    for name in adapters:
        wiring.shared(Reloader).on_change(f"providers.{name}", partial(replace, name))


def _difference(old: Vendor[Any], new: Vendor[Any]) -> str | None:
    """Return what has changed that the other stages read only at start-up, if anything."""
    if isinstance(old, PushAdapter) and isinstance(new, PushAdapter) and old.scope != new.scope:
        return "are for another project or key pair than the devices' tokens"
    before, after = old.settings, new.settings
    if isinstance(before, VendorSettings) and before.channels() != after.channels():
        return "are for other channels"
    return None


class _AdapterCloser:
    """Closes adapters that are no longer in use after a delay, or at exit if that is sooner."""

    def __init__(self, wiring: Wiring) -> None:
        self._closing: set[asyncio.Task[None]] = set()
        self._exiting = asyncio.Event()
        wiring.stack.push_async_callback(self._close_all)

    def close_after(self, adapter: Vendor[Any], seconds: float) -> None:
        task = asyncio.create_task(self._close(adapter, seconds))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def _close(self, adapter: Vendor[Any], seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exiting.wait(), seconds)
        try:
            await adapter.close()
        except Exception as error:
            report_adapter_error(adapter.name, error)

    async def _close_all(self) -> None:
        self._exiting.set()
        await asyncio.gather(*self._closing)
