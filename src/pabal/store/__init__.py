"""What is kept for long: keys, users, history and remote settings, in PostgreSQL or SQLite."""

from pabal.store.backend import StoreUnavailable
from pabal.store.devices import Device
from pabal.store.keys import ApiKey
from pabal.store.store import Store
from pabal.store.templates import Template
from pabal.store.users import Profile

__all__ = ["ApiKey", "Device", "Profile", "Store", "StoreUnavailable", "Template"]
