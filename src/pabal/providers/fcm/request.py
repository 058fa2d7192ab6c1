"""Builds FCM requests. No I/O."""

from pabal.domain.messages import Content, Delivery, Message
from pabal.providers.fcm import schema
from pabal.providers.push import apple, rich, web
from pabal.providers.push import content as push
from pabal.providers.push.overrides import Json, merged
from pabal.providers.push.prebuilt import ID_KEY, ID_PLACEHOLDER, PrebuiltRequests

MAX_TTL = 28 * 24 * 3600

_SAMPLE_ID = "0" * 32
_SURELY_FITS = push.MAX_PAYLOAD_BYTES - len("tag") - len(_SAMPLE_ID)
"""Without overrides, all that FCM counts is in the content's own JSON, except for the tag."""
_ID_PLACEHOLDER = ID_PLACEHOLDER.encode()


def check_content(content: Content) -> None:
    """Raise `InvalidField` if the push is empty, too large or has overrides that FCM refuses."""
    if content.data:
        schema.data("data", content.data)
    if content.collapse_key is not None:
        push.collapse_key("collapse_key", content.collapse_key)
    is_plain = not content.fcm and (content.title or content.body or content.data)
    if is_plain and len(push.encode(content)) <= _SURELY_FITS:
        return
    sample = Message(1, _SAMPLE_ID, "", "push", "realtime", "fcm", "", content, 0)
    built = _build(sample, 0)
    if not _has_apns_payload(content) and _is_empty(built):
        raise push.empty_push()
    if (size := _size(content, built)) > push.MAX_PAYLOAD_BYTES:
        raise push.too_large(content, size, "fcm")


def build_body(delivery: Delivery, now: float) -> bytes:
    """Return the request's JSON. Raises `InvalidField` for invalid overrides."""
    message = delivery.message
    ttl = int(message.expires_at - now)
    if not 0 <= ttl <= MAX_TTL:
        ttl = 0 if ttl < 0 else MAX_TTL
    rest = message.id.encode().join(_prebuilt(message, ttl))
    return b'{"message":{"token":%b,%b}' % (push.encode(delivery.address), rest)


def _prebuild(message: Message, ttl: int) -> list[bytes]:
    """Return the JSON that follows the token, split wherever the message's id belongs."""
    built = _build(message, ttl)
    with_id = _with_id(built, message.id)
    body = push.encode(with_id)
    limit = push.MAX_PAYLOAD_BYTES
    if len(body) > limit and _size(message.content, with_id) > limit:
        body = push.encode(built)
    return body[1:].split(_ID_PLACEHOLDER)


_prebuilt = PrebuiltRequests(_prebuild).get


def _with_id(built: Json, message_id: str) -> Json:
    """Return a copy with the id in its data, and in any platform's data that replaces that."""
    ours = {ID_KEY: message_id}
    with_id = {**built, "data": ours | built.get("data", {})}
    for platform in ("android", "webpush"):
        if data := built[platform].get("data"):
            with_id[platform] = built[platform] | {"data": ours | data}
    return with_id


def _build(message: Message, ttl: int) -> Json:
    content = message.content
    alert = push.alert(content)
    if not content.fcm:
        kind = "alert" if alert else "background"
        return _default_message(message, ttl, alert, bool(alert), _apns(message, kind, {}))
    overrides = schema.OVERRIDES("fcm", content.fcm)
    visible = bool(alert or overrides.get("notification"))
    apns = overrides.get("apns", {})
    kind = apple.push_type(visible, apns)
    apple.check_priority("fcm.apns", kind, apns)
    on_android = visible or "notification" in overrides.get("android", {})
    ours = _default_message(message, ttl, alert, on_android, _apns(message, kind, apns))
    apns.pop("headers", None)  # Already among ours, with the expiry kept in bounds.
    return _capped_to_ttl(ttl, merged(ours, overrides))


def _default_message(message: Message, ttl: int, alert: Json, tagged: bool, apns: Json) -> Json:
    """Return FCM's `message` object, before the caller's overrides are merged over it."""
    content = message.content
    android: Json = {
        "ttl": f"{ttl}s",
        "priority": "high" if message.lane == "realtime" else "normal",
    }
    if content.collapse_key:
        android["collapse_key"] = content.collapse_key
    if tagged:
        # A resend then replaces the first copy.
        android["notification"] = {"tag": content.collapse_key or message.id}
    webpush: Json = {"headers": web.headers(message, ttl)}  # In case the token is a browser's.
    built: Json = {"android": android, "apns": apns, "webpush": webpush}
    if alert:
        built["notification"] = alert
    if content.data:
        built["data"] = content.data
    return rich.rich_fcm_message(built, content) if content.image or content.link else built


def _apns(message: Message, kind: str, overrides: Json) -> Json:
    config: Json = {"headers": apple.headers(message, kind, overrides)}
    if kind == "background":
        config["payload"] = {"aps": {"content-available": 1}}
    return config


def _capped_to_ttl(ttl: int, built: Json) -> Json:
    """Lower any TTL that the caller's overrides set beyond the message's own."""
    if float(built["android"]["ttl"][:-1]) > ttl:
        built["android"]["ttl"] = f"{ttl}s"
    headers = built["webpush"]["headers"]
    headers["TTL"] = str(min(ttl, int(headers["TTL"])))
    return built


def _is_empty(built: Json) -> bool:
    android, webpush = built["android"], built["webpush"]
    return not (
        any(part.get("data") for part in (built, android, webpush))
        or built.get("notification")
        or webpush.get("notification")
        or android.get("notification", {}).keys() - {"tag"}
    )


def _has_apns_payload(content: Content) -> bool:
    return bool(content.fcm and content.fcm.get("apns", {}).get("payload"))


def _size(content: Content, built: Json) -> int:
    """Return the bytes of the largest payload that any platform would get."""
    size = _size_for(built["android"], built)
    if content.fcm:
        size = max(size, _size_for(built["webpush"], built))
    if _has_apns_payload(content):
        size = max(size, len(push.encode(built.get("data", {}) | built["apns"]["payload"])))
    return size


def _size_for(platform: Json, built: Json) -> int:
    """Return the payload's bytes as FCM counts them for one platform.

    FCM counts keys and values, after the platform's own have replaced the common ones.
    """
    data = platform.get("data") or built.get("data", {})
    shown = built.get("notification", {}) | platform.get("notification", {})
    pairs = (*data.items(), *shown.items())
    return len("".join([f"{key}{value}" for key, value in pairs]).encode())
