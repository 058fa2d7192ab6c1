"""Decides what the audit trail may record, so that it never holds message content or a secret."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, json

from pabal.domain.ids import is_message_id

Via = Literal["api", "console", "cli"]

# Only what is named here is recorded, so that no new field can leak content or a secret.
_RECORDED_FIELDS = frozenset(
    {
        *("id", "name", "scopes", "channels", "lanes", "rate", "grace", "weights", "carriers"),
        *("app", "caller", "campaign", "channel", "lane", "template", "version", "provider"),
        *("cause", "topic", "since", "until", "dry_run"),
        *("apps", "all_apps", "test", "budget", "amount", "countries", "share"),
    }
)
_FLAGS = frozenset({"all_apps", "test"})
"""Fields that are recorded only when they are true."""
_SECRET = re.compile(r"pabal_[\w-]{43}")
_MAX_TEXT_LENGTH = 1000


class Actor(Struct, frozen=True):
    """Who took an admin action, and through which interface."""

    name: str
    """The API key's name, or the operating system's user for a command run on the database."""
    via: Via
    key_id: str | None = None


def redact(text: str) -> str:
    """Return text that is safe to store: API key secrets masked, and cut to 1,000 characters.

    People easily paste a key's secret where its id belongs.
    """
    return _SECRET.sub("pabal_…", text)[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()


def recordable_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a request that the audit trail may keep.

    Only allow-listed fields pass. A value that is too long or contains a secret becomes "…".
    """
    texts = {
        name: json.encode(value, order="deterministic").decode()
        for name, value in fields.items()
        if value is not None
        and not (value is False and name in _FLAGS)
        and _is_recordable(name, value)
    }
    return {
        name: json.decode(text) if redact(text) == text else "…" for name, text in texts.items()
    }


def _is_recordable(name: str, value: object) -> bool:
    if name == "message":
        return isinstance(value, str) and is_message_id(value)
    return name in _RECORDED_FIELDS and not isinstance(value, Struct)
