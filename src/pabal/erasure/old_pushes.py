"""Finds the pushes that 0.1.1 stored with only a masked token, so that they can be erased."""

from sqlalchemy import Connection, select

from pabal.delivery.schedule.store import parked_messages
from pabal.domain import ids
from pabal.domain.masking import masked
from pabal.history.erasure import Recipient, in_app
from pabal.history.rows import HistoryRows
from pabal.history.tables import messages
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import recipient_digest

_AT_ONCE = 2000
_HAS_NO_DIGEST = messages.c.recipient_digest.is_(None)


def identify_old_pushes(
    backend: SqlBackend, app: str | None, device: Recipient, after: str, connection: Connection
) -> str | None:
    """Set the recipient digest on a batch of the pushes that 0.1.1 stored for this device.

    Other devices may share the masked token. A delivery's id is made from the whole token, and so
    tells them apart. Returns the id to continue after, or None at the end.
    """
    rows, (kind, token), key = HistoryRows(backend, connection), device, messages.c.id
    alike = messages.c.to == masked(token), messages.c.kind == kind, _HAS_NO_DIGEST, key > after
    query = select(backend.as_hex(key)).where(*alike, *in_app(app))
    keys = rows.ids(query.order_by(key).limit(_AT_ONCE))
    if not keys:
        return None
    steps = rows.steps(keys)
    others = {each.id for each in parked_messages(connection, keys) if each.to != token}
    for each in keys:
        deliveries = {step.delivery_id for step in steps[each]} - {0}
        if deliveries and ids.delivery_id(each, "push", token, generation=0) not in deliveries:
            others.add(each)
    condition, parameters = backend.among(key, set(keys) - others)
    update = messages.update().where(condition).values(recipient_digest=recipient_digest(*device))
    connection.execute(update, parameters)
    return keys[-1] if len(keys) == _AT_ONCE else None
