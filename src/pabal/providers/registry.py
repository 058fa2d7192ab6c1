"""Finds a provider's adapter class, built in or from a plug-in, by the `type` in its settings."""

import inspect
from importlib.metadata import EntryPoint, entry_points
from typing import Any, get_args

from pabal.domain.messages import DeviceKind
from pabal.providers.vendor import PushAdapter, PushSettings, Vendor, VendorSettings

GROUP = "pabal.providers"
"""The entry-point group in which plug-ins register their adapters."""

_BUILT_IN = {
    "fcm": "pabal.providers.fcm:Fcm",
    "apns": "pabal.providers.apns:Apns",
    "webpush": "pabal.providers.webpush:WebPush",
    "solapi": "pabal.providers.solapi:Solapi",
    "nhn": "pabal.providers.nhn:Nhn",
    "twilio": "pabal.providers.twilio:Twilio",
    "smtp": "pabal.providers.smtp:Smtp",
}


def vendor_type_names() -> list[str]:
    """Return the built-in types, then those of installed plug-ins, without importing any."""
    return [*_BUILT_IN, *sorted(entry_points(group=GROUP).names - _BUILT_IN.keys())]


def vendor_type(name: str) -> type[Vendor[Any]] | None:
    """Import and return one type's adapter class, or None if there is no such type.

    Raises `ValueError` if it is installed and cannot be used. A plug-in cannot take a built-in
    name, so installing one never redirects credentials.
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
        adapter: type[Vendor[Any]] = entry.load()
    except Exception as error:
        raise ValueError(f"{subject} failed to load: {type(error).__name__}: {error}") from error
    if defect := _defect(adapter):
        raise ValueError(f"{subject} {defect}")
    return adapter


def _defect(adapter: Any) -> str | None:
    """Return why the object that an entry point names is no usable adapter, or None if it is."""
    if not _is_subclass(adapter, Vendor):
        return "is not a subclass of pabal.providers.vendor.Vendor"
    if inspect.isabstract(adapter):
        return f"must define {', '.join(sorted(adapter.__abstractmethods__))}"
    base = PushSettings if issubclass(adapter, PushAdapter) else VendorSettings
    if not _is_subclass(getattr(adapter, "settings_type", None), base):
        return f"must set settings_type to a subclass of {base.__name__}"
    if base is PushSettings:
        if getattr(adapter, "device_kind", None) not in get_args(DeviceKind):
            return f"must set device_kind to one of {', '.join(get_args(DeviceKind))}"
    elif adapter.settings_type.channels is VendorSettings.channels:
        return "must define channels in its settings"
    return None


def _is_subclass(candidate: object, base: type) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, base)
