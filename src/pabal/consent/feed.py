"""The consent feed: every change of consent in commit order, with whose consent it is.

A writer locks the feed's head until it commits, and numbers its entries from there. Entries
therefore become visible in order, and a reader that has seen one has seen all before it. A
database sequence would not give that: a lower number can commit after a higher one.
"""

from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Double, Index, Integer, Table, Text, select

from pabal.channels.registry import DEVICE_KINDS
from pabal.consent.rules import ConsentLevel, ConsentStatement, ConsentSubject
from pabal.domain.masking import masked
from pabal.infra.sql.backend import SqlBackend, StoredRow
from pabal.infra.sql.columns import AnyText, escape
from pabal.infra.sql.metadata import metadata

feed = Table(
    "consent_feed",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("subject", BigInteger, nullable=False),
    Column("answer", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("recorded_by", AnyText),
    Column("recorded_at", Double, nullable=False),
    # The rest are null if only the subject's digest is known.
    Column("app", AnyText),
    Column("channel", Text),
    Column("kind", Text),
    Column("recipient", AnyText),
    Index("consent_feed_by_subject", "subject"),
    sqlite_with_rowid=False,
)

# One row, with the last position given out. Erasure deletes entries, so the feed cannot say.
_head = Table(
    "consent_feed_head",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
)

_TIME_THEN_SUBJECT = itemgetter(2, 0)


class FeedEntry(NamedTuple):
    position: int
    whose: ConsentSubject | None
    """With a device token masked. None if only a digest of the recipient is known."""
    consent: ConsentStatement
    recorded_by: str | None
    recorded_at: float


def lock(connection: Connection) -> int:
    """Keeps other writers of consent out until the transaction ends. Returns the last position."""
    touch = _head.update().values(position=_head.c.position).returning(_head.c.position)
    return int(connection.execute(touch).scalar_one())


def append(
    backend: SqlBackend,
    connection: Connection,
    last_position: int,
    rows: Sequence[StoredRow],
    names: Mapping[int, ConsentSubject],
) -> None:
    """Adds these rows of `consent_changes` after the position that `lock` gave, oldest first."""
    if rows:
        numbered = enumerate(sorted(rows, key=_TIME_THEN_SUBJECT), last_position + 1)
        entries = [(position, *row, *_name(names.get(row[0]))) for position, row in numbered]
        backend.insert(connection, feed, entries)
        connection.execute(_head.update().values(position=last_position + len(rows)))


def skip_to(position: int, connection: Connection) -> None:
    """Number the next entries from above this position, unless they are past it already."""
    connection.execute(_head.update().where(_head.c.position < position).values(position=position))


def read(
    after: int, limit: int, apps: Collection[str] | None, connection: Connection
) -> list[FeedEntry]:
    """Return the entries past a position: of these apps only, unless `apps` is None."""
    query = select(feed).where(feed.c.position > after).order_by(feed.c.position).limit(limit)
    if apps is not None:
        query = query.where(feed.c.app.in_(sorted(apps)))
    return [
        FeedEntry(
            row.position,
            row.kind and ConsentSubject(row.app, row.channel, row.kind, row.recipient),
            ConsentStatement(ConsentLevel(row.answer), row.at, row.source),
            row.recorded_by,
            row.recorded_at,
        )
        for row in connection.execute(query)
    ]


def names_of(
    backend: SqlBackend, connection: Connection, subjects: list[int]
) -> dict[int, ConsentSubject]:
    """Return the recipients that earlier entries give for these digests, where any does."""
    if not subjects:
        return {}
    names = select(*feed.c["subject", "app", "channel", "kind", "recipient"])
    named = names.where(backend.one_of(feed.c.subject, subjects), feed.c.kind.is_not(None))
    return {subject: ConsentSubject(*name) for subject, *name in connection.execute(named)}


def erase(connection: Connection, subjects: Collection[int]) -> None:
    connection.execute(feed.delete().where(feed.c.subject.in_(subjects)))


def _name(whose: ConsentSubject | None) -> tuple[str | None, ...]:
    if whose is None:
        return None, None, None, None
    app, channel, kind, to = whose
    return escape(app), channel, kind, escape(masked(to) if kind in DEVICE_KINDS else to)
