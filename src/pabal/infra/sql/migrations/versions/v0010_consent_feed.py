"""The consent feed, refusals that stay on an address, and finding old messages to a device."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_BATCH = 5000
_NAME_COLUMNS = "app", "channel", "kind", "recipient"


def upgrade() -> None:
    op.create_table(
        "inherited_refusals",
        sa.Column("subject", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("at", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    _create_feed()
    # Last, since building it keeps history's writers out until the migration commits.
    has_no_digest = sa.column("recipient_digest").is_(None)
    op.create_index(
        "messages_by_masked_token",
        "messages",
        ["recipient", "id"],
        sqlite_where=has_no_digest,
        postgresql_where=has_no_digest,
    )


def _create_feed() -> None:
    """The feed starts with the changes stored so far, in the order in which they were made."""
    feed = op.create_table(
        "consent_feed",
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("subject", sa.BigInteger, nullable=False),
        sa.Column("answer", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("recorded_by", sa.Text),
        sa.Column("recorded_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text) for name in _NAME_COLUMNS),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "consent_feed_head",
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
    )
    copied = "subject, answer, at, source, recorded_by, recorded_at"
    op.execute(
        f"INSERT INTO consent_feed (position, {copied})"
        f" SELECT row_number() OVER (ORDER BY at, answer, subject), {copied} FROM consent_changes"
    )
    op.execute("INSERT INTO consent_feed_head SELECT count(*) FROM consent_feed")
    op.create_index("consent_feed_by_subject", "consent_feed", ["subject"])

    connection = op.get_bind()
    if connection.scalar(sa.select(feed.c.position).limit(1)) is None:
        return
    naming = feed.update().where(feed.c.subject == sa.bindparam("key"))
    recipients = _known_recipients(connection)
    while names := dict(islice(recipients, _BATCH)):
        in_feed = sa.select(feed.c.subject).where(feed.c.subject.in_(names)).distinct()
        rows = [
            dict(zip(_NAME_COLUMNS, names[key], strict=True), key=key)
            for key in connection.scalars(in_feed)
        ]
        if rows:
            connection.execute(naming, rows)


def _known_recipients(connection: sa.Connection) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yields the digest and the name of each recipient in a profile or a device registration.

    Earlier releases stored only digests, so the others cannot be named.
    """

    def rows(query: str) -> sa.CursorResult[*tuple[str, ...]]:
        return connection.execute(sa.text(query).execution_options(yield_per=_BATCH))

    for app, user in rows("SELECT app, user_id FROM users UNION SELECT app, user_id FROM devices"):
        for channel in ("push", "sms", "email"):
            yield _subject(app, channel, "user", user), (app, channel, "user", user)
    for app, phone, email in rows("SELECT app, phone, email FROM users"):
        if phone:
            yield _subject(app, "sms", "address", phone), (app, "sms", "phone", phone)
        if email:
            yield _subject(app, "email", "address", email.lower()), (app, "email", "email", email)
    for app, kind, token in rows("SELECT app, kind, token FROM devices"):
        masked = "…" + token[len(token) - min(6, len(token) // 3) :]
        yield _subject(app, "push", "address", token), (app, "push", kind, masked)


def _subject(app: str, channel: str, kind: str, to: str) -> int:
    text = f"{len(app)} {app} {channel} {kind} {to}"
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)
