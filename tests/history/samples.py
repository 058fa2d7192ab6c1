from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, Status
from pabal.domain.outcomes import Verdict
from tests.support.events import make_event

NOW = 1_800_000_000.1234567


def message_id(serial):
    return ids.message_id(int(NOW * 1000), serial)


def accepted(serial, **changes):
    message = AcceptedMessage(
        id=message_id(serial),
        caller="shop",
        app="default",
        channel="push",
        lane="bulk",
        kind="user",
        to="u-1",
        expires_at=NOW,
    )
    return replace(message, **changes)


def step(serial, **changes):
    sent = make_event(
        message_id(serial),
        7,
        NOW,
        Status.SENT,
        True,
        reason=None,
        provider="android",
        address="abc…xyz",
    )
    return replace(sent, **{"verdict": Verdict.SENT, "duration_ms": 31} | changes)


def id_at(seconds, serial=0):
    return ids.message_id(int(seconds * 1000), serial)
