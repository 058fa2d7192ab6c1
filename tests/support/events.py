"""Builds history's events for tests that care about only a few of their fields."""

from pabal.domain.events import DeliveryEvent


def make_event(message_id, delivery_id, at, status, final, **fields):
    """Return a `DeliveryEvent` of a realtime push with no caller, or as `fields` says."""
    return DeliveryEvent(
        message_id=message_id,
        delivery_id=delivery_id,
        at=at,
        status=status,
        final=final,
        **{"channel": "push", "lane": "realtime", "caller": None} | fields,
    )
