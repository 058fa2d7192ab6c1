"""What an advertisement must say besides its offer: that it is one, whose, and how to stop it."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pabal.domain.messages import Channel, Content, InvalidField
from pabal.infra.unicode import composed

LABEL = "(광고)"
NOT_SET_UP = "ads_not_set_up"

# Spellings that slip past spam filters are forbidden, so each gives way to the lawful one.
_WORD = r"광[\W_]{0,3}고"
_OPENING, _CLOSING = r"[(\[{<（［｛＜【〔〈《「『]", r"[)\]}>）］｝＞】〕〉》」』]"
_ANY_LABEL = re.compile(rf"{_OPENING}[^\w\n]{{0,2}}?{_WORD}[^\w\n]{{0,2}}?{_CLOSING}{{1,2}} ?")
_HALF_LABEL = re.compile(rf"\A\s*{_WORD} ?(?:{_CLOSING}|:)")
_OPT_OUT_LINE = re.compile(
    rf"{_OPENING}?(?:무료 ?(?:수신 ?)?|수신 ?)거부[^\w]{{0,4}}080[-. 0-9]{{7,11}}{_CLOSING}?\Z"
)
_END_OF_BODY = re.compile(r"(?=</body\s*>)|\Z", re.IGNORECASE)
_DRAWN = "notification", "alert"
_SHOWN_TEXT = re.compile(r"title|body|(title|body)?[-_]?loc[-_]?key", re.IGNORECASE).fullmatch


@dataclass(frozen=True, slots=True)
class AdWording:
    """Methods raise `InvalidField` for what cannot be made lawful."""

    korean: bool
    sender_name: str | None
    sender_contact: str | None
    push_opt_out: str
    opt_out_numbers: Mapping[str, str | None]
    """By provider."""
    public_url: str | None
    sender_phone: str | None = None
    sender_email: str | None = None
    sender_address: str | None = None

    def labelled(self, channel: Channel, content: Content) -> Content:
        """With all that is the same whichever vendor carries it."""
        if channel == "email" and self.public_url is None:
            raise _needs("an email", "public_url, for its unsubscribe link")
        if not self.korean:
            return content
        if channel == "push":
            return self._push(content)
        if channel == "email":
            _require(
                "an email",
                {
                    "ads.sender_name": self.sender_name,
                    "ads.sender_email": self.sender_email,
                    "ads.sender_phone": self.sender_phone,
                    "ads.sender_address": self.sender_address,
                },
            )
            return replace(content, title=self._opened(_bare("title", content.title)))
        title, body = (
            _bare("title", content.title),
            _OPT_OUT_LINE.sub("", _bare("body", content.body)).rstrip(),
        )
        if not body:
            raise InvalidField("body", "is required in a text message")
        return replace(
            content, title=self._opened(title) if title else None, body=self._opened(body)
        )

    def carried_by(self, provider: str, channel: Channel, content: Content) -> Content:
        """A labelled text ends in the 080 number of the vendor that sends it."""
        if channel != "sms" or not self.korean:
            return content
        number = self.opt_out_numbers[provider]
        _require(
            "a text",
            {f"providers.{provider}.opt_out_number": number, "ads.sender_name": self.sender_name},
        )
        return replace(content, body=f"{content.body}\n무료수신거부 {number}")

    def with_unsubscribe(self, content: Content, url: str) -> Content:
        """An email's footer, in each of its parts."""
        contact = self.sender_contact or ""
        details = filter(None, (self.sender_address, self.sender_phone, self.sender_email))
        lines = [self.sender_name or "", contact, *(d for d in details if d not in contact)]
        lines = list(filter(None, lines))
        words = "수신거부 (Unsubscribe)" if self.korean else "Unsubscribe"
        plain = "\n".join([*lines, f"{words}: {url}"])
        link = f'<a href="{html.escape(url)}">{words}</a>'
        footer = f"<p>{'<br>'.join([*map(html.escape, lines), link])}</p>"
        return replace(
            content,
            body=content.body and f"{content.body.rstrip()}\n\n{plain}\n",
            html=content.html and _END_OF_BODY.sub(lambda _: footer, content.html, count=1),
            unsubscribe_url=url,
        )

    def _push(self, content: Content) -> Content:
        title, body = _bare("title", content.title), _bare("body", content.body)
        # With no text, the label is in the data alone: it must arrive, and nothing else be drawn.
        guarded = set() if title or body else {"data", *_DRAWN, *(content.data or ())}
        for field, override in (("fcm", content.fcm), ("apns", content.apns)):
            if override and _replaces_text(override, guarded):
                reason = f"cannot set an advertisement's text, which must start with {LABEL}"
                raise InvalidField(field, reason)
        if not (title or body):
            if any(value.startswith(LABEL) for value in (content.data or {}).values()):
                return content  # The app draws it.
            reason = f"an advertisement needs a title, a body, or data that starts with {LABEL}"
            raise InvalidField("body", reason)
        _require("a push", {"ads.sender_phone": self.sender_phone})
        # The contact number comes before the body, unless the caller has put it there already.
        contact = "" if str(self.sender_phone) in (title or body) else f" {self.sender_phone}"
        if title:
            title = self._opened(title) + contact
        else:
            body = self._opened(body, contact)
        if not body.endswith(self.push_opt_out):
            body = f"{body}\n{self.push_opt_out}".lstrip()
        return replace(content, title=title or None, body=body)

    def _opened(self, text: str, contact: str = "") -> str:
        name = self.sender_name
        is_named = not name or name in (text[: len(name)], text[1 : len(name) + 1])
        return f"{LABEL}{'' if is_named else f' {name}'}{contact} {text}".rstrip()


def _bare(field: str, text: str | None) -> str:
    """Without the label, however it was spelled."""
    bare = _ANY_LABEL.sub("", composed(text or ""))
    if _ANY_LABEL.search(bare):
        raise InvalidField(field, f"has one label inside another; leave {LABEL} out, to be added")
    return _HALF_LABEL.sub("", bare).strip()


def _replaces_text(override: Mapping[str, Any], guarded: set[str], shown: bool = False) -> bool:
    """`guarded` keys may not be set at all. `shown` says that a device draws this object."""
    for key, value in override.items():
        if key in guarded:
            return True
        if isinstance(value, dict):
            if _replaces_text(value, guarded, key in _DRAWN):
                return True
        elif key == "alert" or (shown and _SHOWN_TEXT(key)):
            return True
    return False


def _require(medium: str, settings: Mapping[str, str | None]) -> None:
    if missing := [name for name, value in settings.items() if not value]:
        raise _needs(medium, " and ".join(missing))


def _needs(medium: str, settings: str) -> InvalidField:
    return InvalidField("lane", f"{medium} advertisement needs the setting {settings}", NOT_SET_UP)
