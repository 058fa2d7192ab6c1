"""What the audit trail may say of an admin action."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, json

from pabal.domain.ids import is_message_id

Via = Literal["api", "console", "cli"]

# Only what is named here is recorded, so that no new field can leak content or a secret.
_HARMLESS = frozenset(
    {
        *("id", "name", "scopes", "channels", "lanes", "rate", "grace", "weights", "carriers"),
        *("app", "caller", "campaign", "channel", "lane", "template", "version", "provider"),
        *("cause", "topic", "since", "until", "dry_run"),
    }
)
_SECRET = re.compile(r"pabal_[\w-]{43}")
_LONGEST = 1000


class Actor(Struct, frozen=True):
    name: str
    """A key's name, or a user of the operating system."""
    via: Via
    key_id: str | None = None


def scrubbed(text: str) -> str:
    """A key's secret is easily pasted where its id belongs."""
    return _SECRET.sub("pabal_…", text)[:_LONGEST].encode(errors="replace").decode()


def harmless(fields: Mapping[str, Any]) -> dict[str, Any]:
    texts = {
        name: json.encode(value, order="deterministic").decode()
        for name, value in fields.items()
        if value is not None and _is_harmless(name, value)
    }
    return {
        name: json.decode(text) if scrubbed(text) == text else "…" for name, text in texts.items()
    }


def _is_harmless(name: str, value: object) -> bool:
    if name == "message":
        return isinstance(value, str) and is_message_id(value)
    return name in _HARMLESS and not isinstance(value, Struct)
