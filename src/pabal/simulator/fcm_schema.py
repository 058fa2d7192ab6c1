"""The shape of FCM's send request, read as Google's JSON-to-protobuf gateway reads it."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import json

Reader = Callable[[Any, str], Any]
"""Takes a value and its path, and gives the value with its field names in snake case."""

_DURATION = re.compile(r"-?[0-9]{1,12}(\.[0-9]{1,9})?s")


class ViolationError(Exception):
    """An invalid field of a request, as a `google.rpc.BadRequest` reports it."""

    def __init__(self, field: str, description: str) -> None:
        self.field = field
        self.description = description


def _invalid(path: str, kind: str, value: Any) -> ViolationError:
    return ViolationError(
        path, f"Invalid value at '{path}' ({kind}), {json.encode(value).decode()}"
    )


def _scalar(kind: str, *types: type) -> Reader:
    def read(value: Any, path: str) -> Any:
        if type(value) not in types:
            raise _invalid(path, kind, value)
        return value

    return read


_string = _scalar("TYPE_STRING", str)
_boolean = _scalar("TYPE_BOOL", bool)
_integer = _scalar("TYPE_INT32", int)
_number = _scalar("TYPE_FLOAT", int, float)
_struct = _scalar("type.googleapis.com/google.protobuf.Struct", dict)
_map = _scalar("Map", dict)


def _duration(value: Any, path: str) -> float:
    if not isinstance(value, str) or not _DURATION.fullmatch(value):
        raise _invalid(path, "type.googleapis.com/google.protobuf.Duration", value)
    return float(value[:-1])


def _string_map(value: Any, path: str) -> Any:
    for index, item in enumerate(_map(value, path).values()):
        if type(item) is not str:
            raise _invalid(f"{path}[{index}].value", "TYPE_STRING", item)
    return value


def _enum(names: str) -> Reader:
    allowed = names.split()

    def read(value: Any, path: str) -> Any:
        if not isinstance(value, str) or value.upper() not in allowed:
            raise _invalid(path, "TYPE_ENUM", value)
        return value.upper()

    return read


def _repeated(item: Reader) -> Reader:
    def read(value: Any, path: str) -> Any:
        values = value if isinstance(value, list) else [value]
        return [item(each, f"{path}[{index}]") for index, each in enumerate(values)]

    return read


def _camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _message(strings: str = "", booleans: str = "", **others: Reader) -> Reader:
    readers = dict.fromkeys(strings.split(), _string) | dict.fromkeys(booleans.split(), _boolean)
    fields = {
        spelling: (name, reader)
        for name, reader in (readers | others).items()
        for spelling in (name, _camel_case(name))
    }

    def read(value: Any, path: str) -> Any:
        if type(value) is not dict:
            raise _invalid(path, "TYPE_MESSAGE", value)
        message = {}
        for spelling, item in value.items():
            if spelling not in fields:
                raise _unreadable(path, f'Unknown name "{spelling}"', "Cannot find field.")
            name, reader = fields[spelling]
            if name in message:
                raise _unreadable(path, f'Repeated name "{spelling}"', "Field is already set.")
            if item is not None:
                message[name] = reader(item, f"{path}.{name}" if path else name)
        return message

    return read


def _unreadable(path: str, what: str, why: str) -> ViolationError:
    place = f" at '{path}'" if path else ""
    return ViolationError(path, f"Invalid JSON payload received. {what}{place}: {why}")


_ANDROID_NOTIFICATION = _message(
    "title body icon color sound tag click_action body_loc_key title_loc_key channel_id ticker "
    "event_time image",
    "sticky local_only default_sound default_vibrate_timings default_light_settings "
    "bypass_proxy_notification",
    body_loc_args=_repeated(_string),
    title_loc_args=_repeated(_string),
    vibrate_timings=_repeated(_duration),
    notification_count=_integer,
    notification_priority=_enum(
        "PRIORITY_UNSPECIFIED PRIORITY_MIN PRIORITY_LOW PRIORITY_DEFAULT PRIORITY_HIGH PRIORITY_MAX"
    ),
    visibility=_enum("VISIBILITY_UNSPECIFIED PRIVATE PUBLIC SECRET"),
    proxy=_enum("PROXY_UNSPECIFIED ALLOW DENY IF_PRIORITY_LOWERED"),
    light_settings=_message(
        color=_message(red=_number, green=_number, blue=_number, alpha=_number),
        light_on_duration=_duration,
        light_off_duration=_duration,
    ),
)
_ANDROID = _message(
    "collapse_key restricted_package_name",
    "direct_boot_ok bandwidth_constrained_ok restricted_satellite_ok",
    priority=_enum("NORMAL HIGH"),
    ttl=_duration,
    data=_string_map,
    notification=_ANDROID_NOTIFICATION,
    fcm_options=_message("analytics_label"),
)
_APNS = _message(
    "live_activity_token",
    headers=_string_map,
    payload=_struct,
    fcm_options=_message("analytics_label image"),
)
_WEBPUSH = _message(
    headers=_string_map,
    data=_string_map,
    notification=_struct,
    fcm_options=_message("link analytics_label"),
)
_SEND_REQUEST = _message(
    booleans="validate_only",
    message=_message(
        "name token fid topic condition",
        data=_string_map,
        notification=_message("title body image"),
        android=_ANDROID,
        android_v2=_struct,
        apns=_APNS,
        webpush=_WEBPUSH,
        fcm_options=_message("analytics_label"),
    ),
)


def read_send_request(document: Any) -> dict[str, Any]:
    """Parse an FCM send request, or raise `ViolationError`.

    The result has names in snake case and durations in seconds, and leaves out nulls.
    """
    request: dict[str, Any] = _SEND_REQUEST(document, "")
    return request
