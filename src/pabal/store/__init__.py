"""API keys, devices and history, in PostgreSQL or in an embedded SQLite file."""

from pabal.store.backend import StoreUnavailable
from pabal.store.devices import Device
from pabal.store.keys import ApiKey
from pabal.store.store import Store

__all__ = ["ApiKey", "Device", "Store", "StoreUnavailable"]
