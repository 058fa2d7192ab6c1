"""Which push tokens belong to which user."""

from collections.abc import Collection, Sequence
from functools import partial
from hashlib import blake2b
from itertools import starmap
from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Boolean, Connection, Text, and_, bindparam, case, func, or_, select

from pabal.domain.events import TokenRetirement
from pabal.domain.messages import DeviceKind
from pabal.domain.subscriptions import device_identity
from pabal.infra.sql.columns import AnyText, unescape, user_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.tables import devices, provider_faults

AppUser = tuple[str, str]
DeviceToken = tuple[DeviceKind, str]

MAX_DEVICES = 100
"""The most devices that one user of one app keeps. A push becomes one delivery for each."""

_EMPTY_HASHER = blake2b(digest_size=20)
_RETIREMENTS_PER_TRANSACTION = 100
IS_USABLE = devices.c.retired_at.is_(None) | devices.c.retired_scope.is_not(None)
NEWEST_FIRST = devices.c.registered_at.desc(), devices.c.id
_RANKED = select(
    *devices.c["app", "user_id", "kind", "token", "registered_at", "retired_scope", "provider"],
    func.row_number()
    .over(partition_by=devices.c.user_digest, order_by=NEWEST_FIRST)
    .label("recency"),
).where(IS_USABLE)
_FAULT_MARGIN_BEFORE, _FAULT_MARGIN_AFTER = 30.0, 5.0
"""Seconds by which other processes may have met a vendor's fault sooner, or later."""
_KEEP_FAULTS_FOR = 30 * 86_400
NOT_RETIRED = dict.fromkeys(("retired_at", "retired_code", "retired_scope", "retirement_found_at"))
_IS_OWN_PROVIDER = or_(
    bindparam("found_by", type_=Text).is_(None),
    devices.c.provider == bindparam("found_by", type_=Text),
    devices.c.provider.is_(None) & bindparam("is_only_provider", type_=Boolean),
)
"""Whether the provider that refused a token is known to be the token's own."""
_RETIRE = (
    devices.update()
    .where(devices.c.id == bindparam("device"), devices.c.registered_at <= bindparam("dead_at"))
    .where(
        or_(
            devices.c.retired_at.is_(None),
            # Only a scoped retirement gives way: to an outright one, or to a later one.
            and_(
                devices.c.retired_scope.is_not(None),
                (bindparam("outright", type_=Boolean) & _IS_OWN_PROVIDER)
                | (devices.c.retired_at < bindparam("dead_at")),
            ),
        )
    )
    .values(
        retired_at=bindparam("dead_at"),
        retired_code=bindparam("code"),
        retired_scope=case(
            (_IS_OWN_PROVIDER, bindparam("scope", type_=AnyText)),
            else_=bindparam("provider_scope", type_=AnyText),
        ),
        retirement_found_at=bindparam("found_at"),
    )
)


class RegisteredDevice(Struct, frozen=True, gc=False):
    kind: DeviceKind
    token: str
    registered_at: float
    retired_scope: str | None = None
    """If set, providers of this scope found the token dead."""
    provider: str | None = None
    """The provider that it was registered for. None means the app's default."""


class DeviceStore:
    """Looks up users' devices, and retires the tokens that providers report dead."""

    def __init__(self, database: Database, reads: Workload = Workload.RECIPIENT_LOOKUPS) -> None:
        self._database = database
        self._reads = reads

    async def of_users(self, users: Collection[AppUser]) -> dict[AppUser, list[RegisteredDevice]]:
        """Return each user's devices, sorted by kind and token. Every user asked for has a list.

        It has the newest `MAX_DEVICES`, leaving out those that are dead for every provider.
        """
        found: dict[AppUser, list[RegisteredDevice]] = {user: [] for user in users}
        if not found:
            return found
        backend = self._database.backend
        wanted = backend.one_of(devices.c.user_digest, list(starmap(user_digest, found)))
        ranked = _RANKED.where(wanted).subquery()
        query = select(*list(ranked.c)[:-1]).where(ranked.c.recency <= MAX_DEVICES)
        rows = await self._database.run(
            self._reads, lambda connection: backend.select_all(connection, query)
        )
        for app, user, kind, token, registered_at, scope, provider in sorted(
            rows, key=itemgetter(2, 3)
        ):
            # The row's own user decides, since two users can share a digest.
            theirs = found.get((unescape(app), unescape(user)))
            if theirs is not None:
                theirs.append(
                    RegisteredDevice(
                        kind, unescape(token), registered_at, scope and unescape(scope), provider
                    )
                )
        return found

    async def retire(self, retirements: Sequence[TokenRetirement]) -> None:
        """Mark tokens as dead, unless registered again since. After a failure, repeat the call.

        A provider that may not be a token's own suspends it for that provider's scope alone.

        A retirement with `doubted_since` says that a provider is calling every token dead. It
        retires nothing, and the tokens retired in that span are restored.
        """
        run = partial(self._database.run, Workload.CHANGES)
        # Sorted, since writers that all take their locks in key order cannot deadlock.
        trusted = (each for each in retirements if each.doubted_since is None)
        rows = sorted(map(_parameters_of, trusted), key=itemgetter("device"))
        for start in range(0, len(rows), _RETIREMENTS_PER_TRANSACTION):
            await run(partial(_retire, rows[start : start + _RETIREMENTS_PER_TRANSACTION]))
        if len(rows) < len(retirements):
            await run(partial(self._record_provider_faults, retirements))
        # Last, so that if one process retires and another reports the fault, the later sees both.
        if found := [each.found_at for each in retirements]:
            await run(partial(_restore_wrongly_retired, min(found), max(found)))

    def _record_provider_faults(
        self, retirements: Sequence[TokenRetirement], connection: Connection
    ) -> None:
        spans = {
            (each.app, each.kind, each.doubted_since - _FAULT_MARGIN_BEFORE): each.found_at
            + _FAULT_MARGIN_AFTER
            for each in sorted(retirements, key=lambda each: each.found_at)
            if each.doubted_since is not None
        }
        for (app, kind, since), until in sorted(spans.items()):
            end = {"until": until, "keep_until": until + _KEEP_FAULTS_FOR}
            connection.execute(
                self._database.backend.upsert(provider_faults)
                .values(app=app, kind=kind, since=since, **end)
                .on_conflict_do_update(
                    index_elements=list(provider_faults.primary_key),
                    set_=end,
                    where=provider_faults.c.until < until,
                )
            )


def _retire(rows: list[dict[str, Any]], connection: Connection) -> None:
    connection.execute(_RETIRE, rows)


def _restore_wrongly_retired(first: float, last: float, connection: Connection) -> None:
    """Restore the tokens retired during any provider fault that overlaps `first` to `last`."""
    overlapping = select(provider_faults).where(
        provider_faults.c.since <= last, provider_faults.c.until >= first
    )
    for fault in connection.execute(overlapping).all():
        connection.execute(
            devices.update()
            .where(devices.c.app == fault.app, devices.c.kind == fault.kind)
            .where(devices.c.retirement_found_at.between(fault.since, fault.until))
            .values(NOT_RETIRED)
        )


def _parameters_of(retirement: TokenRetirement) -> dict[str, Any]:
    return {
        "device": device_id(retirement.app, retirement.kind, retirement.token),
        "dead_at": retirement.dead_at,
        "found_at": retirement.found_at,
        "code": retirement.code,
        "scope": retirement.scope,
        "outright": retirement.scope is None,
        "found_by": retirement.provider,
        "provider_scope": retirement.provider_scope,
        "is_only_provider": retirement.is_only_provider,
    }


def device_id(app: str, kind: str, token: str) -> bytes:
    """Return a device's primary key. It is stored, so changing this needs a migration."""
    hasher = _EMPTY_HASHER.copy()  # Quicker than making a new one.
    hasher.update(f"{len(app)} {app} {kind} {device_identity(token)}".encode())
    return hasher.digest()
