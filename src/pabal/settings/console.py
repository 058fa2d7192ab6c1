"""The `[console]` table: sign-in through OpenID Connect, and which groups have which role."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from pabal.providers.http import check_origin
from pabal.settings.table import DAY, Name, SettingsTable

CALLBACK_PATH = "/oidc-callback"
"""Where the identity provider sends the browser back to, under /console."""

_URL = re.compile(r"(?P<origin>https?://[^/?#]*)(/[^\s?#]*)?")
_Text = Annotated[str, Meta(min_length=1, max_length=1000)]
_Apps = Annotated[tuple[Name, ...], Meta(min_length=1)]
_MAX_MARKETED_APPS = 30  # A session's cookie lists them, and a browser keeps only 4 KB.


class RoleSettings(SettingsTable, frozen=True):
    """The identity provider's groups that have each role. A marketer's group also names apps."""

    admin: tuple[_Text, ...] = ()
    operator: tuple[_Text, ...] = ()
    support: tuple[_Text, ...] = ()
    marketer: dict[_Text, _Apps] = {}

    def __post_init__(self) -> None:
        if not (self.admin or self.operator or self.support or self.marketer):
            raise ValueError("must give at least one group a role")
        if len(self.marketed_apps) > _MAX_MARKETED_APPS:
            raise ValueError(f"marketer may name up to {_MAX_MARKETED_APPS} apps in all")

    @property
    def marketed_apps(self) -> set[str]:
        return {app for apps in self.marketer.values() for app in apps}


class OidcSettings(SettingsTable, frozen=True):
    """The `[console.oidc]` table. `session_lifetime` is in seconds."""

    issuer: str
    client_id: _Text
    client_secret: _Text
    roles: RoleSettings
    redirect_url: str | None = None
    """By default, `public_url` followed by /console/oidc-callback."""
    scopes: tuple[_Text, ...] = ("openid", "email", "profile")
    groups_claim: _Text = "groups"
    session_lifetime: Annotated[int, Meta(ge=60, le=7 * DAY)] = DAY // 2
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        _check_url("issuer", self.issuer)
        if self.redirect_url is not None:
            _check_url("redirect_url", self.redirect_url)
            if not self.redirect_url.endswith(CALLBACK_PATH):
                raise ValueError(f"redirect_url must end with {CALLBACK_PATH}")
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        if self.ca_file and not self.ca_file.is_file():
            raise ValueError("ca_file is not a file")


class ConsoleSettings(SettingsTable, frozen=True):
    """The `[console]` table. Without `oidc`, only API keys sign in."""

    oidc: OidcSettings | None = None


def _check_url(setting: str, url: str) -> None:
    if not (parts := _URL.fullmatch(url)):
        raise ValueError(f"{setting} must be a URL with no query, as in https://host/path")
    check_origin(setting, parts["origin"])
