"""Builds APNs requests. No I/O."""

import re

from pabal.domain.messages import Content, Delivery, InvalidField
from pabal.providers.push import apple
from pabal.providers.push import content as push
from pabal.providers.push import overrides as rule
from pabal.providers.push.overrides import Json

is_token = re.compile("[0-9a-f]{2,512}").fullmatch
_OVERRIDES = rule.fields({"headers": apple.HEADERS, "payload": apple.PAYLOAD})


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


def build_headers(delivery: Delivery, kind: str, overrides: Json, bundle_id: str) -> dict[str, str]:
    """Return the headers for push type `kind`. Every attempt has the same `apns-id`."""
    headers = apple.headers(delivery.message, kind, overrides)
    headers["apns-topic"] = bundle_id + apple.TOPIC_SUFFIXES[kind]
    if "apns-id" not in headers:
        ours, tail = delivery.message.id, f"{delivery.id:016x}"
        headers["apns-id"] = f"{ours[:8]}-{ours[8:12]}-{ours[24:28]}-{tail[:4]}-{tail[4:]}"
    return headers


def _payload(content: Content, alert: dict[str, str], kind: str, overrides: Json | None) -> Json:
    if not (alert or content.data or overrides):
        raise push.empty_push()
    aps: Json = {"alert": alert} if alert else {}
    if kind == "background":
        aps["content-available"] = 1
    payload: Json = {"aps": aps}
    if content.data:
        if "aps" in content.data:
            raise InvalidField("data.aps", "is reserved by APNs; use apns.payload.aps")
        payload |= content.data
    return rule.merged(payload, overrides) if overrides else payload
