"""Push notifications, sent to each of a user's devices."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from pabal.channels.ads import AdWording, require_settings, without_label
from pabal.channels.base import AddressKind, ChannelSpec, Draft
from pabal.channels.webpush import subscription_token
from pabal.domain.messages import AD_LABEL, Content, InvalidField
from pabal.domain.subscriptions import device_identity

_is_fcm_token = re.compile("[A-Za-z0-9_:.-]{1,1024}").fullmatch
_is_apns_token = re.compile("(?:[0-9a-f]{2}){1,256}").fullmatch
_APNS_DECORATION = re.compile(r"[\s<>]")
_DISPLAYED_OBJECTS = "notification", "alert"
_is_text_key = re.compile(r"title|body|(title|body)?[-_]?loc[-_]?key", re.IGNORECASE).fullmatch


def _fcm_token(text: str, _region: str) -> str:
    token = text.strip()
    if not _is_fcm_token(token):
        raise ValueError("an FCM token is up to 1,024 letters, digits and - _ : .")
    return token


def _apns_token(text: str, _region: str) -> str:
    # iOS used to print tokens as <0a1b2c3d 4e5f…>, and they are still stored that way.
    token = _APNS_DECORATION.sub("", text).lower()
    if not _is_apns_token(token):
        raise ValueError("an APNs device token is an even number of hex digits, usually 64")
    return token


class PushChannel(ChannelSpec):
    """A notification on a device. An app has providers for each kind of device."""

    name = "push"
    label = "push"
    address_kinds = (
        AddressKind("fcm", _fcm_token),
        AddressKind("apns", _apns_token),
        AddressKind("webpush", subscription_token),
    )
    to_devices = True
    own_texts = ("image", "link")
    options = ("data", "collapse_key", "fcm", "apns")
    fallbacks = ("alimtalk", "sms")
    allows_ads = True
    quiet_hours_margin = 60  # Push vendors honour a TTL, so little margin is needed.

    def render(self, draft: Draft) -> Content:
        title, body, image = draft.text("title"), draft.text("body"), draft.url("image")
        if image and not (title or body):
            raise InvalidField("image", "is shown only with a title or a body")
        return Content(title, body, image=image, link=draft.url("link"))

    def comparable(self, address: str) -> str:
        return device_identity(address)

    def label_ad(self, content: Content, wording: AdWording) -> Content:
        """Open the first text with the label and phone number, and end with how to opt out."""
        if not wording.korean:
            return content
        title, body = without_label("title", content.title), without_label("body", content.body)
        _check_overrides(content, has_text=bool(title or body))
        if not (title or body):
            if any(value.startswith(AD_LABEL) for value in (content.data or {}).values()):
                return content  # The app displays it.
            reason = f"an advertisement needs a title, a body, or data that starts with {AD_LABEL}"
            raise InvalidField("body", reason)
        require_settings("a push", {"ads.sender_phone": wording.sender_phone})
        # The contact number comes before the body, unless the caller has put it there already.
        phone = str(wording.sender_phone)
        contact = "" if phone in (title or body) else f" {phone}"
        if title:
            title = wording.with_label(title) + contact
        else:
            body = wording.with_label(body, contact)
        if not body.endswith(wording.push_opt_out):
            body = f"{body}\n{wording.push_opt_out}".lstrip()
        return replace(content, title=title or None, body=body)


def _check_overrides(content: Content, has_text: bool) -> None:
    """Refuse vendor overrides that would let a device display an advertisement unlabelled."""
    # With no text, the label is in the data alone: it must arrive, and nothing else be displayed.
    forbidden = set() if has_text else {"data", *_DISPLAYED_OBJECTS, *(content.data or ())}
    for field, override in (("fcm", content.fcm), ("apns", content.apns)):
        if override and _replaces_text(override, forbidden):
            reason = f"cannot set an advertisement's text, which must start with {AD_LABEL}"
            raise InvalidField(field, reason)


def _replaces_text(
    override: Mapping[str, Any], forbidden: set[str], is_displayed: bool = False
) -> bool:
    """Return whether an override sets, at any depth, displayed text or a `forbidden` key."""
    for key, value in override.items():
        if key in forbidden:
            return True
        if isinstance(value, dict):
            if _replaces_text(value, forbidden, key in _DISPLAYED_OBJECTS):
                return True
        elif key == "alert" or (is_displayed and _is_text_key(key)):
            return True
    return False
