"""Builds APNs requests. No I/O."""

import re

from msgspec import Struct

from pabal.domain.messages import Content, Delivery, InvalidField, Message
from pabal.providers.http.exchange import Fields
from pabal.providers.push import apple, rich
from pabal.providers.push import content as push
from pabal.providers.push import overrides as rule
from pabal.providers.push.overrides import Json
from pabal.providers.push.prebuilt import ID_KEY, ID_PLACEHOLDER

is_token = re.compile("[0-9a-f]{2,512}").fullmatch
_OVERRIDES = rule.fields({"headers": apple.HEADERS, "payload": apple.PAYLOAD})
_ID_MEMBER = f',"{ID_KEY}":"'.encode()
_ID_BYTES = len(_ID_MEMBER) + len(ID_PLACEHOLDER) + 1


class ApnsRequest(Struct, gc=False):
    """The part of a request that all messages with one content, lane and expiry share."""

    kind: str
    """The push type."""
    headers: Fields
    body: bytes
    """With `carries_id`, it stops where the message's id belongs."""
    carries_id: bool
    collapses_by_id: bool
    apns_id: str | None
    """The caller's own, if any."""

    def for_delivery(self, delivery: Delivery) -> tuple[bytes, Fields, str]:
        """Return the body, the headers and the `apns-id`, which is the same for every attempt."""
        ours, apns_id = delivery.message.id, self.apns_id
        if apns_id is None:
            tail = delivery.id.to_bytes(8).hex()
            apns_id = f"{ours[:8]}-{ours[8:12]}-{ours[24:28]}-{tail[:4]}-{tail[4:]}"
        message_id = ours.encode()
        own: Fields = ((b"apns-id", apns_id.encode()),)
        if self.collapses_by_id:
            own += ((b"apns-collapse-id", message_id),)
        body = self.body + message_id + b'"}' if self.carries_id else self.body
        return body, self.headers + own, apns_id


def prebuild(message: Message, bundle_id: str) -> ApnsRequest:
    """Build the request for a message whose id is `ID_PLACEHOLDER`. Raises `InvalidField`."""
    content = message.content
    body, kind, overrides = build_body(content)
    headers = apple.headers(message, kind, overrides)
    headers["apns-topic"] = bundle_id + apple.TOPIC_SUFFIXES[kind]
    apns_id = headers.pop("apns-id", None)
    if collapses_by_id := headers.get("apns-collapse-id") == ID_PLACEHOLDER:
        del headers["apns-collapse-id"]
    has_own_id = ID_KEY in (content.data or ()) or ID_KEY in overrides.get("payload", ())
    if carries_id := not has_own_id and len(body) + _ID_BYTES <= push.MAX_PAYLOAD_BYTES:
        body = body[:-1] + _ID_MEMBER
    fields = tuple([(name.encode(), value.encode()) for name, value in headers.items()])
    return ApnsRequest(kind, fields, body, carries_id, collapses_by_id, apns_id)


def build_body(content: Content) -> tuple[bytes, str, Json]:
    """Return the body, the push type and the validated overrides. Raises `InvalidField`."""
    alert = push.alert(content)
    kind = "alert" if alert else "background"
    overrides: Json = {}
    if content.apns:
        overrides = _OVERRIDES("apns", content.apns)
        kind = apple.push_type(bool(alert), overrides)
        apple.check_priority("apns", kind, overrides)
    if content.collapse_key is not None:
        push.collapse_key("collapse_key", content.collapse_key)
    body = push.encode(_payload(content, alert, kind, overrides.get("payload")))
    if len(body) > push.MAX_PAYLOAD_BYTES:
        raise push.too_large(content, len(body), "apns")
    return body, kind, overrides


def _payload(content: Content, alert: dict[str, str], kind: str, overrides: Json | None) -> Json:
    if not (alert or content.data or content.link or overrides):
        raise push.empty_push()
    aps: Json = {"alert": alert} if alert else {}
    if kind == "background":
        aps["content-available"] = 1
    payload: Json = {"aps": aps}
    if content.data:
        if "aps" in content.data:
            raise InvalidField("data.aps", "is reserved by APNs; use apns.payload.aps")
        payload |= content.data
    if content.image or content.link:
        payload = rich.rich_apns_payload(payload, content)
    return rule.merged(payload, overrides) if overrides else payload
