"""Finds an SMS, AlimTalk or email vendor's adapter by the `type` in its settings."""

import inspect
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pabal.providers.vendor import Vendor, VendorSettings

GROUP = "pabal.providers"

_BUILT_IN = {
    "solapi": "pabal.providers.solapi:Solapi",
    "nhn": "pabal.providers.nhn:Nhn",
    "twilio": "pabal.providers.twilio:Twilio",
    "smtp": "pabal.providers.smtp:Smtp",
}


def vendor_type_names() -> list[str]:
    """The built-in types, then those of installed plug-ins. Imports none of them."""
    return [*_BUILT_IN, *sorted(entry_points(group=GROUP).names - _BUILT_IN.keys())]


def vendor_type(name: str) -> type[Vendor[Any]] | None:
    """Imports this type alone. Raises `ValueError` if it is installed and cannot be used.

    A plug-in cannot take a built-in name, so installing one never redirects credentials.
    """
    if name in _BUILT_IN:
        return _load(EntryPoint(name, _BUILT_IN[name], GROUP))
    found = {entry.value: entry for entry in entry_points(group=GROUP, name=name)}
    if len(found) > 1:
        rivals = " and ".join(sorted(found))
        raise ValueError(f"provider type {name} is claimed by {rivals}; uninstall all but one")
    return _load(*found.values()) if found else None


def _load(entry: EntryPoint) -> type[Vendor[Any]]:
    subject = f"provider type {entry.name} ({entry.value})"
    try:
        loaded = entry.load()
    except Exception as error:
        raise ValueError(f"{subject} failed to load: {type(error).__name__}: {error}") from error
    if not _is_subclass(loaded, Vendor):
        raise ValueError(f"{subject} is not a subclass of pabal.providers.vendor.Vendor")
    vendor: type[Vendor[Any]] = loaded
    if inspect.isabstract(vendor):
        raise ValueError(f"{subject} must define {', '.join(sorted(vendor.__abstractmethods__))}")
    if not _is_subclass(getattr(vendor, "settings_type", None), VendorSettings):
        raise ValueError(f"{subject} must set settings_type to a subclass of VendorSettings")
    if vendor.settings_type.channels is VendorSettings.channels:
        raise ValueError(f"{subject} must define channels in its settings")
    return vendor


def _is_subclass(candidate: object, base: type) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, base)
