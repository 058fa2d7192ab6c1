"""Writes imported users, a few thousand to a transaction.

Each transaction locks and reads the rows that exist, rewrites those that change, and copies in the
new ones. A repeated import therefore writes nothing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError

from pabal.audit.rules import Actor
from pabal.audit.store import record_done
from pabal.bulk_users.rules import DeviceState, after_claim
from pabal.bulk_users.validation import CheckedUser, DeviceClaim
from pabal.categories.tables import preferences
from pabal.consent.inherited_refusals import keep_refusals
from pabal.consent.store import ConsentStore
from pabal.domain.messages import Channel, InvalidField
from pabal.infra.sql.backend import StoredRow
from pabal.infra.sql.columns import as_json, escape, unescape, user_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.contact_audit import audit_contact_change
from pabal.users.device_store import MAX_DEVICES, NOT_RETIRED, device_id
from pabal.users.erasure_times import last_erased
from pabal.users.lost_addresses import address_digest, last_loss_time, losses_of, recording_losses
from pabal.users.registry import evict_surplus
from pabal.users.rules import UserProfile, stored_profile
from pabal.users.tables import devices, users

_TIME_LIMIT = 60.0
_RETRIES = 4
_ERASED = "was erased after this list was made or this consent was given"
_NO_PROFILE = UserProfile()
_KEY = itemgetter(0)
_DEVICE_COLUMNS = devices.c.keys()
_NEVER_RETIRED = tuple(NOT_RETIRED.values())
_on_lost = recording_losses(keep_refusals)

Refusals = dict[int, InvalidField]
"""Why items were not stored, by their index."""


class UserImportStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, app: str, items: Sequence[CheckedUser], by: Actor) -> Refusals:
        """Store the items in order, in one transaction, except for those that it returns."""

        def attempt(connection: Connection) -> Refusals:
            return _ImportTransaction(self._database, connection, app, by).write(items)

        def write(connection: Connection) -> Refusals:
            for _ in range(_RETRIES):
                # Another writer may add a row after this one has found it missing.
                with suppress(IntegrityError), connection.begin_nested():
                    return attempt(connection)
            return attempt(connection)

        # Not the threads for small changes, which a device's registration would then wait for.
        return await self._database.run(Workload.HISTORY_WRITES, write, _TIME_LIMIT, by_key=True)


class _ImportTransaction:
    def __init__(self, database: Database, connection: Connection, app: str, by: Actor) -> None:
        self._backend, self._connection = database.backend, connection
        self._consents = ConsentStore(database)
        self._app, self._stored_app, self._by = app, escape(app), by
        self._digests: dict[str, int] = {}

    def write(self, items: Sequence[CheckedUser]) -> Refusals:
        self._digests = {item.user: user_digest(self._app, item.user) for item in items}
        device_counts = self._device_counts()
        refusals = self._erased_since(items)
        items = [item for item in items if item.index not in refusals]
        refusals |= self._write_profiles(items, device_counts)
        items = [item for item in items if item.index not in refusals]
        self._write_devices([claim for item in items for claim in item.devices], device_counts)
        self._write_preferences(items)
        # Last, since it keeps every other writer of consent out until the commit.
        if said := [statement for item in items for statement in item.consents]:
            self._consents.record_within(said, self._by.name, self._connection)
        return refusals

    def _erased_since(self, items: Sequence[CheckedUser]) -> Refusals:
        """Refuse the records that predate their user's erasure, which they would undo."""
        named = [(self._app, user) for user in self._digests]
        erased_at = last_erased(self._backend, self._connection, named)
        return {
            item.index: InvalidField("user", _ERASED)
            for item in (items if erased_at else ())
            if item.predates(erased_at.get((self._app, item.user), -math.inf))
        }

    def _device_counts(self) -> Counter[int]:
        """Return how many devices are stored under each user's digest."""
        key, digests = devices.c.user_digest, list(self._digests.values())
        rows = self._backend.select_among(self._connection, [key], key, digests)
        return Counter(row[0] for row in rows)

    def _write_profiles(self, items: Sequence[CheckedUser], with_devices: Counter[int]) -> Refusals:
        stored = self._locked_profiles()
        profiles: dict[str, UserProfile] = {}
        refusals: Refusals = {}
        for item in items:
            before = profiles.get(item.user) or stored.get(item.user, _NO_PROFILE)
            try:
                profiles[item.user] = before.changed(item.changes)
            except InvalidField as error:
                refusals[item.index] = error
        added: list[tuple[Any, ...]] = []
        changed: list[StoredRow] = []
        for user, new in profiles.items():
            key, old, values = self._digests[user], stored.get(user), new.stored()
            if old is None:
                added.append((key, self._stored_app, user, *values))
            elif values != old.stored():
                changed.append((key, self._stored_app, user, *values))
            else:
                continue
            if old or key in with_devices:
                self._note_contact_change(user, old or _NO_PROFILE, new)
        if changed:
            self._backend.overwrite(self._connection, users, changed)
        if added:
            # In key order, so that two imports cannot deadlock.
            self._backend.insert(self._connection, users, sorted(added, key=_KEY))
        if added or changed:
            counts = {"app": self._app, "added": len(added), "changed": len(changed)}
            record_done(self._connection, self._by, "import_users", f"app {self._app}", counts)
        return refusals

    def _locked_profiles(self) -> dict[str, UserProfile]:
        wanted = self._backend.one_of(users.c.user_digest, list(self._digests.values()))
        query = select(*list(users.c)[2:]).where(wanted, users.c.app == self._app)
        locking = query.order_by(users.c.user_digest).with_for_update()
        rows = self._backend.select_all(self._connection, locking)
        return {unescape(user): stored_profile(*profile) for user, *profile in rows}

    def _note_contact_change(self, user: str, old: UserProfile, new: UserProfile) -> None:
        audit_contact_change(self._connection, self._by, self._app, user, old, new)
        lost = old.addresses() - new.addresses()
        _on_lost(self._backend, self._connection, self._app, user, lost)

    def _write_devices(self, claims: list[DeviceClaim], counts: Counter[int]) -> None:
        if not claims:
            return
        keys = [device_id(self._app, claim.kind, claim.state.token) for claim in claims]
        stored = self._locked_devices(keys)
        before = {key: _state_of(row) for key, row in stored.items()}
        keyed = self._without_removed(list(zip(keys, claims, strict=True)), stored)
        after: dict[bytes, DeviceState] = {}
        for key, claim in keyed:
            known = after.get(key) or before.get(key)
            after[key] = after_claim(known, claim.state, claim.is_dated) if known else claim.state
        added: list[tuple[Any, ...]] = []
        changed: list[StoredRow] = []
        lost: dict[str, list[tuple[Channel, str]]] = defaultdict(list)
        for key, claim in dict(keyed).items():
            if (old := before.get(key)) == (new := after[key]):
                continue
            owner = self._digests[new.user]
            counts[owner] = counts.get(owner, 0) + 1
            row = key, owner, self._stored_app, new.user, claim.kind, escape(new.token)
            retirement = map(stored[key].get, NOT_RETIRED) if new.retired_at else _NEVER_RETIRED
            (changed if old else added).append((*row, new.registered_at, *retirement, new.provider))
            if old and old.user != new.user:
                lost[old.user].append(("push", old.token))
        for user, tokens in lost.items():
            _on_lost(self._backend, self._connection, self._app, user, tokens)
        if changed:
            self._backend.overwrite(self._connection, devices, changed)
        if added:
            self._backend.insert(self._connection, devices, sorted(added, key=_KEY))
        for user, owner in self._digests.items():
            if counts.get(owner, 0) > MAX_DEVICES:
                evict_surplus(self._backend, self._connection, self._app, user, _on_lost)

    def _without_removed(
        self, claims: list[tuple[bytes, DeviceClaim]], stored: Container[bytes]
    ) -> list[tuple[bytes, DeviceClaim]]:
        """Drop the claims that predate their device's removal, from whichever user."""
        latest = last_loss_time(self._connection)
        doubtful = {
            key: address_digest(self._app, "push", claim.state.token)
            for key, claim in claims
            if claim.state.registered_at < latest and key not in stored
        }
        if not doubtful:
            return claims
        losses = losses_of(self._backend, self._connection, list(doubtful.values()))
        by_address = {each.address_digest: each.at for each in losses}
        lost_at = {key: by_address.get(address, 0) for key, address in doubtful.items()}
        return [(k, claim) for k, claim in claims if lost_at.get(k, 0) <= claim.state.registered_at]

    def _locked_devices(self, keys: list[bytes]) -> dict[bytes, dict[str, Any]]:
        """Return the stored values of those devices that exist, by key and then by column."""
        backend, key = self._backend, devices.c.id
        query = select(backend.as_hex(key).label("id"), *list(devices.c)[1:])
        locking = query.where(backend.one_of_binary(key, keys)).order_by(key).with_for_update()
        rows = (
            (bytes.fromhex(hexadecimal), *rest)
            for hexadecimal, *rest in backend.select_all(self._connection, locking)
        )
        return {row[0]: dict(zip(_DEVICE_COLUMNS, row, strict=True)) for row in rows}

    def _write_preferences(self, items: Sequence[CheckedUser]) -> None:
        latest = {item.user: item.choices for item in items if item.choices is not None}
        if latest:
            rows = [
                (self._digests[user], self._stored_app, user, as_json(choices))
                for user, choices in latest.items()
            ]
            self._backend.overwrite(self._connection, preferences, rows)


def _state_of(row: dict[str, Any]) -> DeviceState:
    user, token = unescape(row["user_id"]), unescape(row["token"])
    return DeviceState(user, token, row["provider"], row["registered_at"], row["retired_at"])
