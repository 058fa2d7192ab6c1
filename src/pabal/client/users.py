"""Imports, lists and exports users in bulk. No I/O."""

from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pabal.client.bulk import iterator_of, next_batch
from pabal.client.calls import Api, Plan, encode
from pabal.client.errors import PabalError
from pabal.client.operations import _path
from pabal.client.results import User, read


@dataclass(frozen=True, slots=True)
class RejectedUser:
    """A record that was not imported. `index` is its place among all the records, from 0."""

    index: int
    field: str
    detail: str
    code: str


@dataclass(frozen=True, slots=True)
class ImportedUsers:
    imported: int
    rejected: list[RejectedUser]


@dataclass(frozen=True, slots=True)
class NamedUser(User):
    user: str = ""


@dataclass(frozen=True, slots=True)
class UserPage:
    items: list[NamedUser]
    next: str | None


@dataclass(frozen=True, slots=True)
class ExportedUsers:
    items: list[dict[str, Any]]
    next: str | None


def import_users(
    api: Api,
    records: Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]],
    *,
    app: str | None = None,
    as_of: datetime | None = None,
) -> Plan[ImportedUsers]:
    """Add or change any number of users, in batches. Bad records are skipped and returned.

    `as_of` is when the list was made. After an error the whole call can be made again.
    """
    remaining, received = iterator_of(records, "records"), 0
    rejected: list[RejectedUser] = []
    while items := (yield from next_batch(remaining)):
        for answer in (yield from _post(api, {"app": app, "as_of": as_of}, items)):
            rejected += [
                read(RejectedUser, each | {"index": received + each["index"]})
                for each in answer["rejected"]
            ]
            received += answer["received"]
    return ImportedUsers(received - len(rejected), rejected)


def list_users(
    api: Api,
    filter: Mapping[str, Any] | None = None,
    *,
    cursor: str | None = None,
    limit: int | None = None,
    app: str | None = None,
) -> Plan[UserPage]:
    """Return a page of the users who meet a filter. Read on with its `next` until that is None."""
    path = _path("users", filter=encode(filter or {}), cursor=cursor, limit=limit, app=app)
    return read(UserPage, (yield from api.call("GET", path)))


def export_users(
    api: Api,
    filter: Mapping[str, Any] | None = None,
    *,
    cursor: str | None = None,
    limit: int | None = None,
    app: str | None = None,
) -> Plan[ExportedUsers]:
    """Like `list_users`, with whole records that `import_users` takes. Needs an admin key."""
    query = {"filter": encode(filter or {}), "cursor": cursor, "limit": limit, "app": app}
    return read(ExportedUsers, (yield from api.call("GET", _path("exports", "users", **query))))


def _post(api: Api, options: dict[str, Any], items: list[Any]) -> Plan[list[Any]]:
    """Import the items, in halves if they are too large for one call, and return the answers."""
    try:
        return [(yield from api.call("POST", "/v1/users/import", options | {"items": items}))]
    except PabalError as error:
        if getattr(error, "status", None) != 413 or len(items) == 1:
            raise
    half = len(items) // 2
    first = yield from _post(api, options, items[:half])
    return first + (yield from _post(api, options, items[half:]))
