"""Erases a person's messages from history, and rejects those still on their way through the log.

Two traces stay for a time: a digest of each user id and address, and the bare id of each message.
`pabal.erasure` drives this, and knows the other features that hold the person's data.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from sqlalchemy import ColumnElement, select

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, Status
from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.messages import RecipientKind
from pabal.history.rollups import RollupChanges
from pabal.history.rows import HistoryRows
from pabal.history.tables import ERASED, messages
from pabal.holds.store import cancellations
from pabal.infra.sql.columns import digest, recipient_digest
from pabal.users.tables import erasures

Recipient = tuple[RecipientKind, str]
EraseRelated = Callable[[HistoryRows, Collection[AcceptedMessage]], None]
"""Erases what other features store about these messages, in history's transaction."""

ANY_APP = 0
_AT_ONCE = 2000


def record_erasures(
    rows: HistoryRows, apps: Mapping[Recipient, str | None], now: float, until: float
) -> None:
    """Record, up to `until`, that each recipient was erased in its app. None means every app."""
    for recipient, app in apps.items():
        key = recipient_digest(*recipient), ANY_APP if app is None else digest(app)
        insert = rows.backend.upsert(erasures).values((*key, now, until))
        rows.connection.execute(
            insert.on_conflict_do_update(
                index_elements=erasures.primary_key, set_={"at": now, "keep_until": until}
            )
        )


def erasure_times(rows: HistoryRows, digests: list[int]) -> dict[tuple[int, int], float]:
    """Return when any of these recipients was erased, by the digests of recipient and app."""
    columns = list(erasures.c["recipient_digest", "app_digest", "at"])
    found = digests and rows.backend.select_among(rows.connection, columns, columns[0], digests)
    return {(row[0], row[1]): row[2] for row in found or ()}


def erased_at(times: Mapping[tuple[int, int], float], recipient: int, app: int) -> float:
    """Return the recipient's last erasure among `times` that applies to this app, or -inf."""
    return max(times.get((recipient, each), -math.inf) for each in (app, ANY_APP))


def erase_batch(
    app: str | None,
    recipients: Collection[Recipient],
    now: float,
    erase_related: EraseRelated,
    rows: HistoryRows,
) -> bool:
    """Erase a batch of the messages to these recipients, and return whether there may be more.

    A message that is still scheduled is cancelled too.
    """
    backend, connection = rows.backend, rows.connection
    theirs = messages.c.recipient_digest.in_([recipient_digest(*each) for each in recipients])
    query = select(backend.as_hex(messages.c.id)).where(theirs, *in_app(app))
    found = rows.messages(rows.ids(query.limit(_AT_ONCE)))
    rollup_changes, before = RollupChanges(), rows.statuses(found)
    for key, status in before.items():
        rollup_changes.move(found[key], status, None)
    rollup_changes.store(backend, connection)
    _cancel(rows, [found[key] for key in before if before[key] == Status.SCHEDULED], now)
    _leave_only_ids(rows, found.values(), erase_related)
    return len(found) == _AT_ONCE


def reject_erased(
    rows: HistoryRows,
    new: Collection[AcceptedMessage],
    digests: Mapping[str, int | None],
    now: float,
    erase_related: EraseRelated,
) -> list[str]:
    """Erase the new messages that were accepted before their recipient was erased.

    Returns their ids. `digests` has the digest of each message's recipient, by message id.
    """
    wanted = [key for message in new if (key := digests[message.id]) is not None]
    if not (times := erasure_times(rows, wanted)):
        return []
    refused = [
        message
        for message in new
        if (key := digests[message.id]) is not None
        and ids.accepted_at(message.id) <= erased_at(times, key, digest(message.app))
    ]
    _cancel(rows, [message for message in refused if (message.send_at or 0) > now], now)
    _leave_only_ids(rows, refused, erase_related)
    return [message.id for message in refused]


def scopes_of(
    app: str, recipients: Collection[Recipient], in_every_app: bool
) -> dict[Recipient, str | None]:
    """Return the app in which each recipient is to be erased, or None for every app.

    A user id is only ever erased in its own app, since in another it names someone else.
    """
    return {to: None if in_every_app and to[0] != "user" else app for to in recipients}


def in_app(app: str | None) -> list[ColumnElement[bool]]:
    """Return the conditions that select an app's messages. None selects every app's."""
    return [] if app is None else [messages.c.app == app]


def _cancel(rows: HistoryRows, scheduled: Sequence[AcceptedMessage], now: float) -> None:
    if scheduled:
        cancelled = [(message.id, now, message.expires_at + CLOCK_SKEW) for message in scheduled]
        rows.backend.insert_new(rows.connection, cancellations, cancelled)


def _leave_only_ids(
    rows: HistoryRows, erased: Collection[AcceptedMessage], erase_related: EraseRelated
) -> None:
    if keys := [message.id for message in erased]:
        rows.delete(keys)
        erase_related(rows, erased)
        rows.add_statuses([(key, ERASED, None) for key in keys])
