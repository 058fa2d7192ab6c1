"""The parts of an advertisement's wording that all channels share: its label and its sender.

Korean law requires an advertisement to say that it is one, whose it is, and how to stop it.
Each channel's `label_ad` puts these where its readers will see them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pabal.domain.messages import AD_LABEL, InvalidField
from pabal.infra.unicode import composed

NOT_SET_UP = "ads_not_set_up"
"""The error code for an advertisement that needs a setting which the operator has not given."""

OPENING_BRACKET, CLOSING_BRACKET = r"[(\[{<（［｛＜【〔〈《「『]", r"[)\]}>）］｝＞】〕〉》」』]"

# Spellings that slip past spam filters are forbidden, so each gives way to the lawful one.
_WORD = r"광[\W_]{0,3}고"
_ANY_LABEL = re.compile(
    rf"{OPENING_BRACKET}[^\w\n]{{0,2}}?{_WORD}[^\w\n]{{0,2}}?{CLOSING_BRACKET}{{1,2}} ?"
)
_HALF_LABEL = re.compile(rf"\A\s*{_WORD} ?(?:{CLOSING_BRACKET}|:)")


@dataclass(frozen=True, slots=True)
class AdWording:
    """The sender's details and opt-out wording, from the operator's settings."""

    korean: bool
    """Whether Korean law applies."""
    sender_name: str | None
    sender_contact: str | None
    push_opt_out: str
    opt_out_numbers: Mapping[str, str | None]
    """Each provider's toll-free opt-out number, by the provider's name."""
    public_url: str | None
    sender_phone: str | None = None
    sender_email: str | None = None
    sender_address: str | None = None

    def with_label(self, text: str, contact: str = "") -> str:
        """Put the label, the sender's name unless the text opens with it, and `contact` first."""
        name = self.sender_name
        is_named = not name or name in (text[: len(name)], text[1 : len(name) + 1])
        return f"{AD_LABEL}{'' if is_named else f' {name}'}{contact} {text}".rstrip()


def without_label(field: str, text: str | None) -> str:
    """Remove any label that the caller wrote, however it was spelled. Raises `InvalidField`."""
    bare = _ANY_LABEL.sub("", composed(text or ""))
    if _ANY_LABEL.search(bare):
        reason = f"has one label inside another; leave {AD_LABEL} out, to be added"
        raise InvalidField(field, reason)
    return _HALF_LABEL.sub("", bare).strip()


def require_settings(medium: str, settings: Mapping[str, str | None]) -> None:
    """Raise `InvalidField`, naming each of these settings that is empty."""
    if missing := " and ".join(name for name, value in settings.items() if not value):
        reason = f"{medium} advertisement needs the setting {missing}"
        raise InvalidField("lane", reason, NOT_SET_UP)
