"""Consent to advertisements: what is in force, and every change. No address is kept here."""

import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Integer,
    Table,
    Text,
    exists,
    select,
    tuple_,
)

from pabal.domain.consent import (
    AD_CHANNELS,
    Addressee,
    Answer,
    Consent,
    Person,
    combined,
    spelling_of,
)
from pabal.domain.messages import Channel
from pabal.store.backend import StoredRow
from pabal.store.columns import digest, escape, unescape
from pabal.store.database import Database, Workload
from pabal.store.owners import owners_of, time_zones_of
from pabal.store.tables import metadata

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

# One row, made by the migration, so that all processes share it with nothing to set up.
unsubscribe_keys = Table("unsubscribe_keys", metadata, Column("secret", Text, primary_key=True))

_ANSWERS = tuple(Answer)
_MOMENT = 0.001


class Change(NamedTuple):
    consent: Consent
    recorded_by: str | None
    """The API key's name, if it came through one."""
    recorded_at: float


def subject_of(app: str, channel: Channel, to: str, *, is_user: bool) -> int:
    """Stands for one recipient on one channel. Stored, so a change here needs a migration."""
    spelling = to if is_user else spelling_of(channel, to)
    return digest(f"{len(app)} {app} {channel} {'user' if is_user else 'address'} {spelling}")


class Consents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend
        self._unsubscribe_key: bytes | None = None

    async def record(self, said: Sequence[tuple[int, Consent]], by: str | None) -> int:
        """Keeps them all, and counts the subjects for which one is now in force.

        The latest is in force, in whatever order they come. Repeating a call changes nothing.
        """
        now, by = time.time(), by and escape(by)
        rows = [(subject, int(c.answer), c.at, escape(c.source), by, now) for subject, c in said]
        return await self._database.run(Workload.CHANGES, partial(self._record, rows))

    async def record_now(self, subject: int, answer: Answer, source: str, by: str | None) -> None:
        """It takes force even if the answer before it was dated by a clock that runs ahead."""
        before = (await self.in_force([subject])).get(subject)
        at = max(time.time(), before.at + _MOMENT if before else 0)
        await self.record([(subject, Consent(answer, at, source))], by)

    async def in_force(self, subjects: Collection[int]) -> dict[int, Consent]:
        rows = await self._database.look_up(consents.c.subject, list(subjects), list(consents.c))
        return {subject: _consent(*rest) for subject, *rest in rows}

    async def changes(self, subject: int) -> list[Change]:
        """Newest first."""
        rows = await self._database.look_up(changes.c.subject, [subject], list(changes.c)[1:])
        found = [Change(_consent(*said), by and unescape(by), at) for *said, by, at in rows]
        return sorted(found, key=lambda c: (c.consent.at, c.consent.answer), reverse=True)

    async def people(self, addressees: Sequence[Addressee]) -> list[Person]:
        """One for each. It keeps off the threads on which urgent messages find their devices."""
        return await self._database.run(Workload.FOLLOW_UP_READS, partial(self._people, addressees))

    async def erase(self, app: str, user: str, addresses: Iterable[str]) -> None:
        """Forgets what a user said, also under these phone numbers, emails and device tokens.

        A refusal stays, as a digest and a time alone. Without it, importing an old list would
        start the advertisements again.
        """
        recipients = [(user, True), *((address, False) for address in addresses)]
        subjects = [
            subject_of(app, channel, to, is_user=is_user)
            for to, is_user in recipients
            for channel in AD_CHANNELS
        ]

        def forget(connection: Connection) -> None:
            theirs = consents.c.subject.in_(subjects)
            connection.execute(changes.delete().where(changes.c.subject.in_(subjects)))
            connection.execute(consents.delete().where(theirs, consents.c.answer != Answer.REFUSED))
            connection.execute(consents.update().where(theirs).values(source="erased"))

        await self._database.run(Workload.CHANGES, forget)

    async def unsubscribe_key(self) -> bytes:
        """Read once: it never changes."""
        if self._unsubscribe_key is None:
            secret = await self._database.run(
                Workload.SETTINGS_READS, lambda c: c.execute(select(unsubscribe_keys)).scalar_one()
            )
            self._unsubscribe_key = bytes.fromhex(secret)
        return self._unsubscribe_key

    def _record(self, rows: Sequence[StoredRow], connection: Connection) -> int:
        self._backend.insert_new(connection, changes, rows)
        later = changes.alias()
        overtaken = exists().where(
            later.c.subject == changes.c.subject,
            tuple_(later.c.at, later.c.answer) > tuple_(changes.c.at, changes.c.answer),
        )
        names = consents.c.keys()
        latest = (
            select(*(changes.c[name] for name in names))
            .where(changes.c.subject.in_({row[0] for row in rows}), ~overtaken)
            .order_by(changes.c.subject)  # Writers that lock in key order cannot deadlock.
        )
        insert = self._backend.upsert(consents).from_select(names, latest)
        new = insert.excluded
        upsert = insert.on_conflict_do_update(
            index_elements=consents.primary_key,
            set_={name: new[name] for name in names[1:]},
            where=tuple_(new.at, new.answer) > tuple_(consents.c.at, consents.c.answer),
        )
        return connection.execute(upsert, execution_options={"preserve_rowcount": True}).rowcount

    def _people(self, addressees: Sequence[Addressee], connection: Connection) -> list[Person]:
        addressees = list(map(_respelled, addressees))
        owners = owners_of(self._backend, connection, addressees)
        circles = [_circle(each, owners.get((each.app, each.address), ())) for each in addressees]
        subjects = [subject for circle in circles for subject in circle.own + circle.sharers]
        rows = self._backend.select_among(
            connection, list(consents.c)[:2], consents.c.subject, subjects
        )
        answer_of = {subject: _ANSWERS[answer] for subject, answer in rows}.get
        zones = time_zones_of(self._backend, connection, {c.user for c in circles if c.user})
        return [
            Person(user[1] if user else each.address, answer, user and zones.get(user))
            for each, (user, own, sharers) in zip(addressees, circles, strict=True)
            for answer in [combined(map(answer_of, own), map(answer_of, sharers))]
        ]


class _Circle(NamedTuple):
    """The subjects whose answers bear on one delivery."""

    user: tuple[str, str] | None
    own: list[int]
    sharers: list[int]


def _respelled(addressee: Addressee) -> Addressee:
    address = spelling_of(addressee.channel, addressee.address)
    return addressee if address == addressee.address else addressee._replace(address=address)


def _circle(addressee: Addressee, owners: Sequence[str]) -> _Circle:
    app, channel, kind, to, address = addressee
    named, sharers = ([to], owners) if kind == "user" else (list(owners), ())
    own = [subject_of(app, channel, user, is_user=True) for user in named]
    own.append(subject_of(app, channel, address, is_user=False))
    others = [subject_of(app, channel, user, is_user=True) for user in sharers if user != to]
    return _Circle((app, named[0]) if named else None, own, others)


def _consent(answer: int, at: float, source: str) -> Consent:
    return Consent(_ANSWERS[answer], at, unescape(source))
