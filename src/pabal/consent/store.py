"""Consent to advertisements: what is in force, and every change."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Table, exists, select, tuple_

from pabal.consent import feed as consent_feed
from pabal.consent import inherited_refusals
from pabal.consent.feed import FeedEntry
from pabal.consent.owners import owners_of, time_zones_of
from pabal.consent.rules import (
    AD_CHANNELS,
    INHERITED,
    Addressee,
    ConsentLevel,
    ConsentStatement,
    ConsentSubject,
    Person,
    belongs_in_feed,
    combined,
    spelling_of,
)
from pabal.consent.tables import changes, consents, subject_of, unsubscribe_keys
from pabal.consent.tables import inherited_refusals as inherited
from pabal.infra.sql.backend import StoredRow
from pabal.infra.sql.columns import escape, unescape
from pabal.infra.sql.database import Database, Workload

Subject = ConsentSubject | int
"""A recipient on a channel, or its digest where no more is known, as from an old link."""

_ANSWERS = tuple(ConsentLevel)
_MILLISECOND = 0.001
_SUBJECT = itemgetter(0)


class Change(NamedTuple):
    consent: ConsentStatement
    recorded_by: str | None
    """The API key's name, if it came through one."""
    recorded_at: float


def digest_of(subject: Subject) -> int:
    if isinstance(subject, int):
        return subject
    app, channel, kind, to = subject
    return subject_of(app, channel, to, is_user=kind == "user")


class ConsentStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend
        self._unsubscribe_key: bytes | None = None

    async def record(self, said: Sequence[tuple[Subject, ConsentStatement]], by: str | None) -> int:
        """Stores these answers, and returns the number of subjects for which one took force.

        The latest is in force, in whatever order they come. Repeating a call changes nothing.
        An answer that takes force is added to the feed, unless it only repeats a refusal.
        """
        return await self._database.run(Workload.CHANGES, partial(self.record_within, said, by))

    async def record_now(
        self, subject: Subject, answer: ConsentLevel, source: str, by: str | None
    ) -> None:
        """Records an answer that takes force, even if a fast clock dated the one before it."""
        key = digest_of(subject)
        before = (await self.in_force([key])).get(key)
        at = max(time.time(), before.at + _MILLISECOND if before else 0)
        await self.record([(subject, ConsentStatement(answer, at, source))], by)

    async def inherit_refusal(self, address: ConsentSubject, at: float) -> None:
        """Puts a user's refusal on an address, whether or not the user still has it."""
        refusal = {digest_of(address): at}
        await self._database.run(
            Workload.CHANGES, lambda c: inherited_refusals.add(self._backend, c, refusal)
        )

    async def in_force(self, subjects: Collection[int]) -> dict[int, ConsentStatement]:
        """Returns each subject's latest answer, or the refusal that it inherited after that."""
        return await self._database.run(
            Workload.RECIPIENT_LOOKUPS, partial(self._in_force, list(subjects))
        )

    async def feed(
        self, after: int, limit: int, apps: Collection[str] | None = None
    ) -> list[FeedEntry]:
        """Returns the changes past this position, oldest first. The first position is 1."""
        return await self._database.run(
            Workload.HISTORY_READS, partial(consent_feed.read, after, limit, apps)
        )

    async def changes(self, subject: int) -> list[Change]:
        """Return every answer ever recorded for the subject, newest first."""
        rows = await self._database.look_up(changes.c.subject, [subject], list(changes.c)[1:])
        found = [Change(_consent(*said), by and unescape(by), at) for *said, by, at in rows]
        return sorted(found, key=lambda c: (c.consent.at, c.consent.answer), reverse=True)

    async def people(self, addressees: Sequence[Addressee]) -> list[Person]:
        """Return each addressee's user, effective consent and time zone, in the order given."""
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
            consent_feed.lock(connection)
            consent_feed.erase(connection, subjects)
            connection.execute(changes.delete().where(changes.c.subject.in_(subjects)))
            connection.execute(
                consents.delete().where(theirs, consents.c.answer != ConsentLevel.REFUSED)
            )
            connection.execute(consents.update().where(theirs).values(source="erased"))

        await self._database.run(Workload.CHANGES, forget)

    async def unsubscribe_key(self) -> bytes:
        """Return the key that encrypts unsubscribe links. It never changes, so it is cached."""
        if self._unsubscribe_key is None:
            secret = await self._database.run(
                Workload.SETTINGS_READS, lambda c: c.execute(select(unsubscribe_keys)).scalar_one()
            )
            self._unsubscribe_key = bytes.fromhex(secret)
        return self._unsubscribe_key

    def record_within(
        self,
        said: Sequence[tuple[Subject, ConsentStatement]],
        by: str | None,
        connection: Connection,
    ) -> int:
        """Do what `record` does in the caller's transaction, which then holds the feed's lock."""
        subjects = [digest_of(subject) for subject, _ in said]
        names = {k: s for k, (s, _) in zip(subjects, said, strict=True) if not isinstance(s, int)}
        mentions = Counter(subjects)
        last_position, now = consent_feed.lock(connection), time.time()
        before = self._answers(subjects, connection)
        stored_by = by and escape(by)

        def row_of(key: int, consent: ConsentStatement) -> StoredRow:
            answer, at, source = consent
            return key, int(answer), at, escape(source), stored_by, now

        first: list[StoredRow] = []
        others: list[StoredRow] = []
        for key, (subject, consent) in zip(subjects, said, strict=True):
            # A user's first and only answer needs no comparing, so an import can copy those in
            # bulk. That is not so for an address, which may have inherited a refusal.
            is_user = not isinstance(subject, int) and subject.kind == "user"
            is_first = is_user and key not in before and mentions[key] == 1
            (first if is_first else others).append(row_of(key, consent))
        if first:
            first.sort(key=_SUBJECT)
            self._backend.insert(connection, changes, first)
            self._backend.insert(connection, consents, [row[:4] for row in first])
        applied: dict[int, ConsentStatement] = {}
        if others:
            self._backend.insert_new(connection, changes, others)
            applied = self._apply_latest([row[0] for row in others], connection)
        later = [row_of(k, c) for k, c in applied.items() if belongs_in_feed(before.get(k), c)]
        unnamed = [row[0] for row in later if row[0] not in names]
        names |= consent_feed.names_of(self._backend, connection, unnamed)
        consent_feed.append(self._backend, connection, last_position, first + later, names)
        return len(first) + len(applied)

    def _apply_latest(
        self, subjects: list[int], connection: Connection
    ) -> dict[int, ConsentStatement]:
        """Puts each subject's latest change in force, and returns those that were not already."""
        later = changes.alias()
        superseded = exists().where(
            later.c.subject == changes.c.subject,
            tuple_(later.c.at, later.c.answer) > tuple_(changes.c.at, changes.c.answer),
        )
        refused_since = exists().where(
            inherited.c.subject == changes.c.subject,
            inherited.c.at >= changes.c.at,
            changes.c.answer != ConsentLevel.REFUSED,
        )
        names = consents.c.keys()
        latest = select(*(changes.c[name] for name in names)).where(
            self._backend.one_of(changes.c.subject, subjects), ~superseded, ~refused_since
        )
        insert = self._backend.upsert(consents).from_select(names, latest)
        new = insert.excluded
        upsert = insert.on_conflict_do_update(
            index_elements=consents.primary_key,
            set_={name: new[name] for name in names[1:]},
            where=tuple_(new.at, new.answer) > tuple_(consents.c.at, consents.c.answer),
        )
        rows = connection.execute(upsert.returning(consents))
        return {row.subject: _consent(row.answer, row.at, row.source) for row in rows}

    def _in_force(self, subjects: list[int], connection: Connection) -> dict[int, ConsentStatement]:
        found = self._answers(subjects, connection)
        for subject, at in self._rows(inherited, subjects, connection):
            if subject not in found or found[subject].at <= at:
                found[subject] = ConsentStatement(ConsentLevel.REFUSED, at, INHERITED)
        return found

    def _answers(self, subjects: list[int], connection: Connection) -> dict[int, ConsentStatement]:
        rows = self._rows(consents, subjects, connection)
        return {subject: _consent(answer, at, source) for subject, answer, at, source in rows}

    def _rows(
        self, table: Table, subjects: list[int], connection: Connection
    ) -> Sequence[StoredRow]:
        return self._backend.select_among(connection, list(table.c), table.c.subject, subjects)

    def _people(self, addressees: Sequence[Addressee], connection: Connection) -> list[Person]:
        addressees = list(map(_respelled, addressees))
        owners = owners_of(self._backend, connection, addressees)
        all_related = [
            _related_subjects(each, owners.get((each.app, each.address), ()) if owners else ())
            for each in addressees
        ]
        subjects = [subject for related in all_related for subject in related.own + related.sharers]
        said = self._answers(subjects, connection).get
        # After the owners, so that an address which has just left its user is found in one of them.
        rows = self._rows(inherited, [related.own[-1] for related in all_related], connection)
        refused_at = {row[0]: row[1] for row in rows}.get
        zones = time_zones_of(self._backend, connection, {c.user for c in all_related if c.user})
        people = []
        for each, related in zip(addressees, all_related, strict=True):
            user, own = related.user, related.own
            answer = combined(map(said, own), map(said, related.sharers), refused_at(own[-1]))
            people.append(
                Person(user[1] if user else each.address, answer, user and zones.get(user))
            )
        return people


class _RelatedSubjects(Struct, frozen=True, gc=False):
    """The subjects whose answers bear on one delivery."""

    user: tuple[str, str] | None
    own: list[int]
    """The digests of the addressee's users and, last, of the address itself."""
    sharers: list[int]
    """The digests of other users who have the same address."""


def _respelled(addressee: Addressee) -> Addressee:
    address = spelling_of(addressee.channel, addressee.address)
    return addressee if address == addressee.address else replace(addressee, address=address)


def _related_subjects(addressee: Addressee, owners: Sequence[str]) -> _RelatedSubjects:
    app, channel, to = addressee.app, addressee.channel, addressee.to
    address = subject_of(app, channel, addressee.address, is_user=False)
    theirs = [subject_of(app, channel, user, is_user=True) for user in owners] if owners else []
    if addressee.kind != "user":
        return _RelatedSubjects((app, owners[0]) if owners else None, [*theirs, address], [])
    own = subject_of(app, channel, to, is_user=True)
    if own in theirs:
        theirs.remove(own)
    return _RelatedSubjects((app, to), [own, address], theirs)


def _consent(answer: int, at: float, source: str) -> ConsentStatement:
    return ConsentStatement(_ANSWERS[answer], at, unescape(source))
