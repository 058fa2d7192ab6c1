"""Stores API keys. Only a digest of each secret is kept."""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

import msgspec
from sqlalchemy import ColumnElement, Connection, Insert, or_

from pabal.domain.messages import UNRESTRICTED, Reach
from pabal.infra.sql.database import Database, Workload
from pabal.keys.rules import APP_MANAGER, KeyView, Limits
from pabal.keys.tables import api_keys

_RESTRICTED = b"\x02"
"""Starts the stored digest of a test or `only_to` key.

Pabal 0.1 would ignore those limits and send for real. This way it does not know the key at all.
"""


class ApiKey(msgspec.Struct, frozen=True):
    """An API key as it is stored."""

    id: str
    """A random identifier, safe to show because it reveals nothing about the secret."""
    name: str
    """The caller's name. Keys may share one, so that a key can be replaced without downtime."""
    scopes: frozenset[str]
    digest: bytes
    created_at: float
    revoked_at: float | None = None
    limits: Limits | None = None
    expires_at: float | None = None
    """When the key stops working. It is set only by rotation."""

    @property
    def is_admin(self) -> bool:
        return "admin" in self.scopes

    @property
    def apps(self) -> frozenset[str] | None:
        """The apps that the key is limited to, or None if it reaches every app."""
        return self.limits.apps if self.limits else None

    @property
    def is_test(self) -> bool:
        return self.limits is not None and self.limits.test

    @property
    def reach(self) -> Reach:
        """Whom its messages may reach."""
        limits = self.limits
        if limits is None or not (limits.test or limits.only_to or limits.countries):
            return UNRESTRICTED
        return Reach(
            limits.test,
            tuple(sorted(limits.only_to)) if limits.only_to else None,
            tuple(sorted(limits.countries)) if limits.countries else None,
        )

    @property
    def reads_other_callers(self) -> bool:
        """Whether it may read every caller's messages, in the apps that it may use."""
        return self.is_admin or "read" in self.scopes

    @property
    def manages_apps(self) -> bool:
        """Whether it controls every caller's campaigns, and the templates, of its apps."""
        return self.is_admin or APP_MANAGER in self.scopes

    @property
    def secret_digest(self) -> bytes:
        """What `digest_of` returns for its secret."""
        return self.digest[-hashlib.sha256().digest_size :]

    @property
    def predates_apps(self) -> bool:
        """Whether it reaches every app only because it was created before keys had apps."""
        is_chosen = self.is_admin or (self.limits is not None and self.limits.all_apps)
        return self.apps is None and not is_chosen

    def may_use(self, app: str) -> bool:
        return self.apps is None or app in self.apps

    def is_live(self, now: float) -> bool:
        return self.revoked_at is None and (self.expires_at is None or now < self.expires_at)

    def view(self) -> KeyView:
        limits = self.limits or Limits()
        return KeyView(
            id=self.id,
            name=self.name,
            scopes=sorted(self.scopes),
            channels=sorted(limits.channels) if limits.channels else None,
            lanes=sorted(limits.lanes) if limits.lanes else None,
            rate=limits.rate,
            created_at=_to_the_second(self.created_at),
            expires_at=_to_the_second(self.expires_at) if self.expires_at else None,
            revoked_at=_to_the_second(self.revoked_at) if self.revoked_at else None,
            apps=sorted(limits.apps) if limits.apps else None,
            test=limits.test,
            only_to=sorted(limits.only_to) if limits.only_to else None,
            budget=limits.budget,
            countries=sorted(limits.countries) if limits.countries else None,
            share=limits.share,
        )


class KeyLookupError(Exception):
    """A name or id matches no key that can be changed, or several, or a key that conflicts."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def sending_keys(keys: Iterable[ApiKey], now: float) -> dict[str, ApiKey]:
    """Return each caller's newest live key that may send. A test key counts only if it is alone."""
    able = [key for key in keys if key.is_live(now) and ("send" in key.scopes or key.is_admin)]
    return {key.name: key for key in sorted(able, key=lambda k: (not k.is_test, k.created_at))}


def digest_of(secret: str) -> bytes:
    """Return the hash under which a secret is stored.

    A fast hash is enough, because a secret has 256 random bits.
    """
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()


class KeyStore:
    """Creates, lists, rotates and revokes API keys in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(
        self, name: str, scopes: Collection[str], limits: Limits | None = None
    ) -> tuple[ApiKey, str]:
        """Create a key, and return it with its secret, which cannot be recovered later.

        Raises `KeyLookupError` if the caller would have both test keys and real ones, which would
        share their messages, idempotency keys and callbacks.
        """
        key, secret = _new_key(name, scopes, None if limits == Limits() else limits)

        def add(connection: Connection) -> None:
            for other in read_keys(connection, api_keys.c.name == name):
                if other.is_test != key.is_test and other.is_live(key.created_at):
                    kind = "a test key" if other.is_test else "a real key"
                    reason = f"This caller has {kind}. Test and real keys need different names."
                    raise KeyLookupError("name_in_use", reason)
            if limits and limits.budget is not None:
                set_budget(connection, name, limits.budget)
            connection.execute(_insert(key))

        await self._database.run(Workload.CHANGES, add)
        return key, secret

    async def rotate(self, name_or_id: str, grace: float) -> tuple[ApiKey, str]:
        """Replace a key with a new one like it, and return the new key and its secret.

        The old key works for `grace` more seconds, and cannot be rotated again. Raises
        `KeyLookupError` unless exactly one live, unrotated key matches.
        """
        old = api_keys.update().where(
            or_(api_keys.c.name == name_or_id, api_keys.c.id == name_or_id),
            api_keys.c.revoked_at.is_(None),
            api_keys.c.expires_at.is_(None),
        )

        def replace_key(connection: Connection) -> tuple[ApiKey, str]:
            rows = connection.execute(
                old.values(expires_at=time.time() + grace).returning(api_keys)
            )
            found = msgspec.convert(rows.all(), list[ApiKey], from_attributes=True)
            if not found:
                raise KeyLookupError("not_found", "No such key is live and not yet rotated.")
            if len(found) > 1:
                raise KeyLookupError(
                    "ambiguous", "Several keys have this name. Give the id of one."
                )
            key, secret = _new_key(found[0].name, found[0].scopes, found[0].limits)
            connection.execute(_insert(key))
            return key, secret

        return await self._database.run(Workload.CHANGES, replace_key)

    async def list(self) -> list[ApiKey]:
        """Return every key, including revoked ones, oldest first."""
        return await self._database.run(Workload.SETTINGS_READS, read_keys)

    async def revoke(self, name_or_id: str) -> int:
        """Revoke the keys with this name or id, and return how many were newly revoked."""
        return await self._database.change(
            api_keys.update()
            .where(or_(api_keys.c.name == name_or_id, api_keys.c.id == name_or_id))
            .where(api_keys.c.revoked_at.is_(None))
            .values(revoked_at=time.time())
        )


def read_keys(connection: Connection, *conditions: ColumnElement[bool]) -> list[ApiKey]:
    """Return the keys that meet the conditions, oldest first."""
    query = api_keys.select().where(*conditions).order_by(api_keys.c.created_at, api_keys.c.id)
    return msgspec.convert(connection.execute(query).all(), list[ApiKey], from_attributes=True)


def callers_in_test_mode(connection: Connection, callers: Collection[str]) -> set[str]:
    """Return those of the callers whose newest key is a test key."""
    newest = {key.name: key for key in read_keys(connection, api_keys.c.name.in_(callers))}
    return {name for name, key in newest.items() if key.is_test}


def set_budget(connection: Connection, caller: str, amount: float | None) -> bool:
    """Give every key of a caller this budget, or none. Return False if no key has that name."""
    theirs = (
        api_keys.select()
        .where(api_keys.c.name == caller)
        .order_by(api_keys.c.created_at, api_keys.c.id)
    )
    keys = connection.execute(theirs.with_for_update()).all()
    for key in keys:
        limits = (key.limits or {}) | {"budget": amount}
        connection.execute(api_keys.update().where(api_keys.c.id == key.id).values(limits=limits))
    return bool(keys)


def _new_key(name: str, scopes: Collection[str], limits: Limits | None) -> tuple[ApiKey, str]:
    secret = f"pabal_{secrets.token_urlsafe(32)}"
    key_id, digest = secrets.token_hex(6), digest_of(secret)
    if limits and (limits.test or limits.only_to):
        digest = _RESTRICTED + digest
    return ApiKey(key_id, name, frozenset(scopes), digest, time.time(), limits=limits), secret


def _insert(key: ApiKey) -> Insert:
    row = msgspec.to_builtins(key, builtin_types=[bytes], order="deterministic")
    return api_keys.insert().values(row)


def _to_the_second(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
