"""The headers and `aps` object of a push to an Apple device, sent directly or through FCM."""

from pabal.domain.messages import InvalidField, Message
from pabal.providers.push import overrides as rule
from pabal.providers.push.content import collapse_key
from pabal.providers.push.overrides import Json

TOPIC_SUFFIXES = {
    "alert": "",
    "background": "",
    "voip": ".voip",
    "complication": ".complication",
    "controls": ".push-type.controls",
    "fileprovider": ".pushkit.fileprovider",
    "liveactivity": ".push-type.liveactivity",
    "location": ".location-query",
    "pushtotalk": ".voip-ptt",
    "widgets": ".push-type.widgets",
}
"""What each push type adds to the bundle id."""

HEADERS = rule.fields(
    {
        "apns-push-type": rule.one_of(*TOPIC_SUFFIXES),
        "apns-priority": rule.one_of("1", "5", "10"),
        "apns-expiration": rule.matching(r"\d{1,12}", "a string of seconds since the epoch"),
        "apns-collapse-id": collapse_key,
        "apns-id": rule.matching(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", "a lower-case UUID"),
        "apns-topic": rule.refused("follows from the provider's settings and the push type"),
    },
    spelling=str.lower,
)
_APS = rule.fields(
    {
        "alert": rule.typed("a string or an object", str, dict),
        "badge": rule.integer,
        "sound": rule.typed("a string or an object", str, dict),
    },
    others=rule.anything,
)
PAYLOAD = rule.fields({"aps": _APS}, others=rule.anything)


def is_visible(overrides: Json) -> bool:
    """Return whether validated overrides ask for an alert, a badge or a sound."""
    aps = overrides.get("payload", {}).get("aps", {})
    return "alert" in aps or "badge" in aps or "sound" in aps


def push_type(visible: bool, overrides: Json) -> str:
    """Return the caller's `apns-push-type`, or else `alert` or `background`."""
    usual = "alert" if visible or is_visible(overrides) else "background"
    return str(overrides.get("headers", {}).get("apns-push-type", usual))


def check_priority(field: str, kind: str, overrides: Json) -> None:
    """Refuse a background push with priority 10, as APNs would."""
    if kind == "background" and overrides.get("headers", {}).get("apns-priority") == "10":
        raise InvalidField(f"{field}.headers.apns-priority", "must be 5 for a background push")


def headers(message: Message, kind: str, overrides: Json) -> dict[str, str]:
    """Return the APNs headers. An override may shorten the expiry, but not extend it."""
    expiration = int(message.expires_at)
    urgent = message.lane == "realtime" and kind != "background"
    built = {
        "apns-push-type": kind,
        "apns-priority": "10" if urgent else "5",
        "apns-expiration": str(expiration),
    }
    if key := message.content.collapse_key:
        built["apns-collapse-id"] = key
    elif kind == "alert":
        built["apns-collapse-id"] = message.id  # A resend then replaces the first copy.
    if "headers" in overrides:
        built |= overrides["headers"]
        built["apns-expiration"] = str(min(expiration, int(built["apns-expiration"])))
    return built
