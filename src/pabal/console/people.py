"""People who sign in through OpenID Connect: their roles, and the rights that each role has."""

import hashlib
import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from pabal.keys.rules import APP_MANAGER, PERSON_PREFIX, Limits
from pabal.keys.store import ApiKey
from pabal.settings.console import OidcSettings

Role = Literal["admin", "operator", "marketer", "support"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Strongest first."""

_SCOPES: dict[Role, frozenset[str]] = {
    "admin": frozenset({"admin"}),
    "operator": frozenset({"admin"}),
    "marketer": frozenset({"send", APP_MANAGER}),
    "support": frozenset({"read"}),
}
_ID_PREFIX = "person-"
_MAX_NAME_LENGTH = 120
_Fields = tuple[str, str, tuple[Role, ...], tuple[str, ...]]


class Person(NamedTuple):
    """Someone whom the identity provider has vouched for."""

    subject: str
    """The provider's `sub` claim, which stays the same when a name changes."""
    name: str
    """The name in the audit trail, such as `oidc:kim@example.com`."""
    roles: tuple[Role, ...]
    apps: tuple[str, ...]
    """The apps of which this person is a marketer."""
    digest: bytes
    """The secret that signs this person's sessions, as a key's digest signs that key's."""

    @property
    def id(self) -> str:
        """The person as a cookie holds them. `People.by_id` reads it back."""
        fields = msgspec.json.encode([self.subject, self.name, self.roles, self.apps])
        return _ID_PREFIX + urlsafe_b64encode(fields).decode().rstrip("=")

    def key_for(self, allowed: Collection[Role]) -> ApiKey | None:
        """Return the key to serve a route with, or None if the person has none of its roles.

        The key exists only for the request. It has the rights of their strongest allowed role.
        """
        role = next((role for role in self.roles if role in allowed), None)
        if role is None:
            return None
        limits = Limits(apps=frozenset(self.apps)) if role == "marketer" else Limits(all_apps=True)
        return ApiKey(self.subject, self.name, _SCOPES[role], b"", 0, limits=limits)


class People:
    """Makes a `Person` from an identity provider's claims, or from a session's cookie."""

    def __init__(self, settings: OidcSettings) -> None:
        self.use(settings)

    def use(self, settings: OidcSettings) -> None:
        """Change to these settings. Another client secret ends every session."""
        self._settings = settings
        # Roles are fixed at sign-in, so a change of these settings must end every session.
        signed = [settings.issuer, settings.client_id, settings.groups_claim, settings.roles]
        self._digest = hmac.digest(
            settings.client_secret.encode(),
            msgspec.json.encode(signed, order="deterministic"),
            hashlib.sha256,
        )

    def from_claims(self, claims: Mapping[str, Any]) -> Person:
        """Return the person whom verified claims describe. They may have no role."""
        given = claims.get(self._settings.groups_claim)
        groups = {g for g in (given if isinstance(given, list) else [given]) if isinstance(g, str)}
        table = self._settings.roles
        roles = tuple(role for role in ROLES if groups.intersection(getattr(table, role)))
        apps = {app for group in groups for app in table.marketer.get(group, ())}
        email = (
            claims.get("email") if claims.get("email_verified") not in (False, "false") else None
        )
        subject = _printable(claims["sub"])
        name = _printable(email or claims.get("preferred_username") or subject)
        return Person(subject, PERSON_PREFIX + name, roles, tuple(sorted(apps)), self._digest)

    def by_id(self, person_id: str) -> Person | None:
        """Read a `Person.id`. It proves nothing until the cookie's signature has been checked."""
        if not person_id.startswith(_ID_PREFIX):
            return None
        try:
            fields = urlsafe_b64decode(f"{person_id.removeprefix(_ID_PREFIX)}==")
            return Person(*msgspec.json.decode(fields, type=_Fields), self._digest)
        except ValueError:
            return None


def _printable(claim: object) -> str:
    return "".join(filter(str.isprintable, str(claim)))[:_MAX_NAME_LENGTH]
