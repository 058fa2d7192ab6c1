"""API keys. Only a digest of each secret is stored."""

import hashlib
import secrets
import time
from collections.abc import Collection

import msgspec
from sqlalchemy import or_

from pabal.store.database import Database, Workload
from pabal.store.tables import api_keys


class ApiKey(msgspec.Struct, frozen=True):
    id: str
    """Safe to show: it says nothing of the secret."""
    name: str
    """The caller. Keys may share one, so that a key can be replaced with no gap."""
    scopes: frozenset[str]
    digest: bytes
    created_at: float
    revoked_at: float | None = None


def digest_of(secret: str) -> bytes:
    """A fast hash is enough, as a secret has 256 random bits."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, name: str, scopes: Collection[str]) -> tuple[ApiKey, str]:
        """A new key and its secret, which cannot be had again."""
        secret = f"pabal_{secrets.token_urlsafe(32)}"
        key = ApiKey(secrets.token_hex(6), name, frozenset(scopes), digest_of(secret), time.time())
        row = msgspec.structs.asdict(key) | {"scopes": sorted(key.scopes)}
        await self._database.change(api_keys.insert().values(row))
        return key, secret

    async def list(self) -> list[ApiKey]:
        """Every key, revoked ones too, oldest first."""
        query = api_keys.select().order_by(api_keys.c.created_at, api_keys.c.id)
        rows = await self._database.run(
            Workload.SETTINGS_READS, lambda connection: connection.execute(query).all()
        )
        return msgspec.convert(rows, list[ApiKey], from_attributes=True)

    async def revoke(self, name_or_id: str) -> int:
        """Revokes the keys with this name or id, and counts those that were still valid."""
        return await self._database.change(
            api_keys.update()
            .where(or_(api_keys.c.name == name_or_id, api_keys.c.id == name_or_id))
            .where(api_keys.c.revoked_at.is_(None))
            .values(revoked_at=time.time())
        )
