"""Takes a person out of history, and keeps them out while the log may still hold their events.

Two traces stay for a time: a digest of each name and address, and the bare id of each message.
"""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import ColumnElement, Index, column, select

from pabal.dead_letters.store import erase_letters
from pabal.delivery.receipts.resend_store import erase_copies
from pabal.delivery.schedule.store import erase_parked, parked_messages
from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, Status
from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.masking import masked
from pabal.domain.messages import RecipientKind
from pabal.erasure.cancelled_content import erase_plans
from pabal.history.rollups import RollupChanges
from pabal.history.rows import HistoryRows
from pabal.history.tables import ERASED, erasures, messages
from pabal.holds.store import cancellations
from pabal.infra.sql.columns import digest, recipient_digest

Recipient = tuple[RecipientKind, str]

ANY_APP = 0
_AT_ONCE = 2000

# Only messages that 0.1.1 sent to a device token have no digest of their recipient.
_HAS_NO_DIGEST = column("recipient_digest").is_(None)
Index(
    "messages_by_masked_token",
    messages.c.to,
    messages.c.id,
    sqlite_where=_HAS_NO_DIGEST,
    postgresql_where=_HAS_NO_DIGEST,
)


def remember(
    rows: HistoryRows, apps: Mapping[Recipient, str | None], now: float, until: float
) -> None:
    """Here and below, an app of None stands for every app."""
    for recipient, app in apps.items():
        key = recipient_digest(*recipient), ANY_APP if app is None else digest(app)
        insert = rows.backend.upsert(erasures).values((*key, now, until))
        rows.connection.execute(
            insert.on_conflict_do_update(
                index_elements=erasures.primary_key, set_={"at": now, "keep_until": until}
            )
        )


def erase_some(
    app: str | None, recipients: Collection[Recipient], now: float, rows: HistoryRows
) -> bool:
    """Erases a batch of the messages to these, and says whether there may be more.

    A message that is still scheduled is cancelled too.
    """
    backend, connection = rows.backend, rows.connection
    theirs = messages.c.recipient_digest.in_([recipient_digest(*each) for each in recipients])
    query = select(backend.as_hex(messages.c.id)).where(theirs, *_in_app(app))
    found = rows.messages(rows.ids(query.limit(_AT_ONCE)))
    tally, before = RollupChanges(), rows.statuses(found)
    for key, status in before.items():
        tally.move(found[key], status, None)
    tally.store(backend, connection)
    _cancel(rows, [found[key] for key in before if before[key] == Status.SCHEDULED], now)
    _leave_only_ids(rows, found.values())
    return len(found) == _AT_ONCE


def identify_old_pushes(
    app: str | None, device: Recipient, after: str, rows: HistoryRows
) -> str | None:
    """Gives a device's digest to a batch of the messages that 0.1.1 stored for it without one.

    They have only the masked token, which other devices may share. A delivery's id is made from
    the whole token, and so tells them apart. Returns the id to go on after, or None at the end.
    """
    backend, (kind, token), key = rows.backend, device, messages.c.id
    alike = messages.c.to == masked(token), messages.c.kind == kind, _HAS_NO_DIGEST, key > after
    query = select(backend.as_hex(key)).where(*alike, *_in_app(app))
    keys = rows.ids(query.order_by(key).limit(_AT_ONCE))
    if not keys:
        return None
    steps = rows.steps(keys)
    others = {each.id for each in parked_messages(rows.connection, keys) if each.to != token}
    for each in keys:
        deliveries = {step.delivery_id for step in steps[each]} - {0}
        if deliveries and ids.delivery_id(each, "push", token, generation=0) not in deliveries:
            others.add(each)
    condition, parameters = backend.among(key, set(keys) - others)
    update = messages.update().where(condition).values(recipient_digest=recipient_digest(*device))
    rows.connection.execute(update, parameters)
    return keys[-1] if len(keys) == _AT_ONCE else None


def refuse(
    rows: HistoryRows,
    new: Collection[AcceptedMessage],
    digests: Mapping[str, int | None],
    now: float,
) -> list[str]:
    """The ids of those accepted before their recipient was erased. They are erased as well."""
    wanted = [key for message in new if (key := digests[message.id]) is not None]
    c = erasures.c
    columns = list(c["recipient_digest", "app_digest", "at"])
    found = wanted and rows.backend.select_among(rows.connection, columns, columns[0], wanted)
    if not found:
        return []
    erased_at = {(row[0], row[1]): row[2] for row in found}
    refused = [
        message
        for message in new
        if ids.accepted_at(message.id)
        <= max(erased_at.get((digests[message.id], a), -1) for a in (digest(message.app), ANY_APP))
    ]
    _cancel(rows, [message for message in refused if (message.send_at or 0) > now], now)
    _leave_only_ids(rows, refused)
    return [message.id for message in refused]


def _in_app(app: str | None) -> list[ColumnElement[bool]]:
    return [] if app is None else [messages.c.app == app]


def _cancel(rows: HistoryRows, scheduled: Sequence[AcceptedMessage], now: float) -> None:
    if scheduled:
        cancelled = [(message.id, now, message.expires_at + CLOCK_SKEW) for message in scheduled]
        rows.backend.insert_new(rows.connection, cancellations, cancelled)


def _leave_only_ids(rows: HistoryRows, erased: Collection[AcceptedMessage]) -> None:
    if keys := [message.id for message in erased]:
        rows.delete(keys)
        erase_parked(rows.connection, keys)
        erase_letters(rows.connection, keys)
        erase_copies(rows.connection, keys)
        erase_plans(rows.backend, rows.connection, erased)
        rows.add_statuses([(key, ERASED, None) for key in keys])
