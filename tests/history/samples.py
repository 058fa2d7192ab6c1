from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.outcomes import Verdict

NOW = 1_800_000_000.1234567


def message_id(serial):
    return ids.message_id(int(NOW * 1000), serial)


def accepted(serial, **changes):
    message = AcceptedMessage(
        message_id(serial), "shop", "default", "push", "bulk", "user", "u-1", NOW
    )
    return replace(message, **changes)


def step(serial, **changes):
    sent = DeliveryEvent(message_id(serial), 7, NOW, Status.SENT, True, None, "android", "abc…xyz")
    return replace(sent, **{"verdict": Verdict.SENT, "duration_ms": 31} | changes)


def id_at(seconds, serial=0):
    return ids.message_id(int(seconds * 1000), serial)
