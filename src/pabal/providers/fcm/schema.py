"""What a caller may put in FCM's `message` object."""

from typing import Any

from pabal.domain.messages import InvalidField
from pabal.infra.times import with_seconds
from pabal.providers.push import apple
from pabal.providers.push import overrides as rule
from pabal.providers.push.content import collapse_key
from pabal.providers.push.overrides import Rule, flag, integer, number, text

_RESERVED_KEYS = ("from", "message_type")
_RESERVED_PREFIXES = ("google", "gcm")


def data(field: str, value: Any) -> Any:
    """Validate a `data` map: its values are strings, and no key is one that FCM reserves."""
    for key, item in rule.any_object(field, value).items():
        if key in _RESERVED_KEYS or key.startswith(_RESERVED_PREFIXES):
            raise InvalidField(f"{field}.{key}", "is a key that FCM reserves")
        if not isinstance(item, str):
            raise InvalidField(f"{field}.{key}", "must be a string")
    return value


def _message(**rules: Rule) -> Rule:
    """Return the rule for an object whose keys may be camelCase or snake_case, as in FCM."""
    return rule.fields(rules, spelling=rule.snake_case)


def _enum(*choices: str) -> Rule:
    return rule.matching(f"(?i){'|'.join(choices)}", f"one of {', '.join(choices)}")


_duration = rule.matching(r"\d{1,12}(\.\d{1,9})?s", 'a duration such as "3600s"')
_label = rule.matching(r"[\w.~%-]{1,50}", "1 to 50 letters, digits and - _ . ~ %")
_time = rule.matching(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", "an RFC 3339 time"
)
_target = rule.refused("cannot be set: the recipient is the target")
_PRIORITIES = ("UNSPECIFIED", "MIN", "LOW", "DEFAULT", "HIGH", "MAX")

_ANDROID_NOTIFICATION = _message(
    title=text,
    body=text,
    icon=text,
    color=rule.matching("#[0-9A-Fa-f]{6}", "a colour such as #ff8800"),
    sound=text,
    tag=text,
    click_action=text,
    body_loc_key=text,
    body_loc_args=rule.list_of(text),
    title_loc_key=text,
    title_loc_args=rule.list_of(text),
    channel_id=text,
    ticker=text,
    sticky=flag,
    event_time=lambda field, value: _time(field, with_seconds(text(field, value))),
    local_only=flag,
    notification_priority=_enum(*(f"PRIORITY_{level}" for level in _PRIORITIES)),
    default_sound=flag,
    default_vibrate_timings=flag,
    default_light_settings=flag,
    vibrate_timings=rule.list_of(_duration),
    visibility=_enum("VISIBILITY_UNSPECIFIED", "PRIVATE", "PUBLIC", "SECRET"),
    notification_count=integer,
    light_settings=_message(
        color=_message(red=number, green=number, blue=number, alpha=number),
        light_on_duration=_duration,
        light_off_duration=_duration,
    ),
    image=text,
    bypass_proxy_notification=flag,
    proxy=_enum("PROXY_UNSPECIFIED", "ALLOW", "DENY", "IF_PRIORITY_LOWERED"),
)

OVERRIDES = _message(
    token=_target,
    fid=_target,
    topic=_target,
    condition=_target,
    data=data,
    notification=_message(title=text, body=text, image=text),
    fcm_options=_message(analytics_label=_label),
    android=_message(
        collapse_key=collapse_key,
        priority=_enum("normal", "high"),
        ttl=_duration,
        restricted_package_name=text,
        data=data,
        notification=_ANDROID_NOTIFICATION,
        fcm_options=_message(analytics_label=_label),
        direct_boot_ok=flag,
        bandwidth_constrained_ok=flag,
        restricted_satellite_ok=flag,
    ),
    apns=_message(
        headers=apple.HEADERS,
        payload=apple.PAYLOAD,
        fcm_options=_message(analytics_label=_label, image=text),
        live_activity_token=_target,
    ),
    webpush=_message(
        headers=rule.fields(
            {
                "TTL": rule.matching(r"\d{1,12}", "a string of seconds"),
                "Urgency": rule.one_of("very-low", "low", "normal", "high"),
                "Topic": rule.matching(r"[\w-]{1,32}", "1 to 32 letters, digits, - and _"),
            },
            spelling=lambda name: name.title().replace("Ttl", "TTL"),
        ),
        data=data,
        notification=rule.any_object,
        fcm_options=_message(analytics_label=_label, link=text),
    ),
)
