"""The tables of consent, which know a recipient only by a digest."""

from sqlalchemy import BigInteger, Column, Double, Integer, Table, Text

from pabal.consent.rules import spelling_of
from pabal.domain.messages import Channel
from pabal.infra.sql.columns import text_digest
from pabal.infra.sql.metadata import metadata

consents = Table(
    "consents",
    metadata,
    Column("subject", BigInteger, primary_key=True, autoincrement=False),
    Column("answer", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("source", Text, nullable=False),
    sqlite_with_rowid=False,
)

changes = Table(
    "consent_changes",
    metadata,
    Column("subject", BigInteger, primary_key=True),
    Column("answer", Integer, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("source", Text, nullable=False),
    Column("recorded_by", Text),
    Column("recorded_at", Double, nullable=False),
    sqlite_with_rowid=False,
)

# When a user who no longer has this address refused. See the module of the same name.
inherited_refusals = Table(
    "inherited_refusals",
    metadata,
    Column("subject", BigInteger, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    sqlite_with_rowid=False,
)

# One row, made by the migration, so that all processes share it with nothing to set up.
unsubscribe_keys = Table("unsubscribe_keys", metadata, Column("secret", Text, primary_key=True))


def subject_of(app: str, channel: Channel, to: str, *, is_user: bool) -> int:
    """Hash a recipient on a channel. The digest is stored, so a change needs a migration."""
    spelling = to if is_user else spelling_of(channel, to)
    return text_digest(f"{len(app)} {app} {channel} {'user' if is_user else 'address'} {spelling}")
