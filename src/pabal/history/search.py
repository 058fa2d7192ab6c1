"""Finds messages, newest first.

Queries are written so that the narrowest condition picks the index. The planner cannot be left to
choose, since its statistics for today's partition are always out of date.
"""

from typing import Any

from msgspec import Struct
from sqlalchemy import Column, ColumnElement, Connection, and_, or_, select

from pabal.channels.registry import channels_for
from pabal.domain.events import Status
from pabal.history.rollups import campaign_span
from pabal.history.rows import HistoryRows
from pabal.history.tables import messages, statuses
from pabal.infra.sql.columns import first_id_at, label_digest, recipient_digest
from pabal.users.tables import users

Conditions = list[ColumnElement[bool]]

_MOST_USERS_OF_A_PHONE = 20
_TEXTS = channels_for("phone")


class MessageSearch(Struct, frozen=True, kw_only=True):
    """The conditions of a search, all of which must hold. Addresses are in canonical spelling."""

    user: str | None = None
    app: str | None = None
    phone: str | None = None
    email: str | None = None
    reference: str | None = None
    status: Status | None = None
    campaign: str | None = None
    caller: str | None = None
    since: float | None = None
    until: float | None = None
    """Accepted at or after `since`, and before this."""
    apps: frozenset[str] | None = None
    """The only apps to search in, for a key that is limited to them."""
    through_profiles: bool = False
    """`phone` also finds the texts to users whose profile has that number now."""


def find(rows: HistoryRows, search: MessageSearch, before: str | None, limit: int) -> list[str]:
    """Return up to `limit` matching message ids below the id `before`, newest first."""
    connection = rows.connection
    narrow = _recipients(search, connection)
    if search.reference is not None:
        reference = _unindexed(messages.c.reference_digest, if_=bool(narrow))
        narrow.append(reference == label_digest(search.reference))
    others = [
        messages.c[name] == value
        for name in ("app", "campaign")
        if (value := getattr(search, name)) is not None
    ]
    if search.apps is not None:
        others.append(messages.c.app.in_(sorted(search.apps)))
    table = statuses if search.status and not narrow else messages
    conditions = _period(table.c.id, search, before, connection)
    if search.caller is not None:
        caller = _unindexed(table.c.caller_digest, if_=bool(narrow))
        conditions.append(caller == label_digest(search.caller))
    if table is statuses:
        conditions.append(statuses.c.status == str(search.status))
        conditions += [_in_other_table(messages.c.id, statuses.c.id, others)] if others else []
    else:
        conditions += narrow + others
        if search.status:
            in_status = [statuses.c.status == str(search.status)]
            conditions.append(_in_other_table(statuses.c.id, messages.c.id, in_status))
    key = rows.backend.as_hex(table.c.id)
    # No index has several recipients in order, and reading all ids in order must not be an option.
    order = key if search.phone and search.through_profiles else table.c.id
    return rows.ids(select(key).where(*conditions).order_by(order.desc()).limit(limit))[::-1]


def _recipients(search: MessageSearch, connection: Connection) -> Conditions:
    to = messages.c.recipient_digest
    conditions = []
    if search.user is not None:
        conditions.append(to == recipient_digest("user", search.user))
    if search.email is not None:
        conditions.append(to == recipient_digest("email", search.email))
    if search.phone is not None:
        conditions.append(_to_phone(search.phone, search.through_profiles, connection))
    return conditions


def _to_phone(phone: str, through_profiles: bool, connection: Connection) -> ColumnElement[bool]:
    c = messages.c
    condition: ColumnElement[bool] = c.recipient_digest == recipient_digest("phone", phone)
    if through_profiles:
        owners = select(users.c.app, users.c.user_id).where(users.c.phone == phone)
        is_text = or_(
            *(c.channel == name for name in _TEXTS),
            *(c.fallback.contains((name,)) for name in _TEXTS),
        )
        for app, user in connection.execute(owners.limit(_MOST_USERS_OF_A_PHONE)):
            condition |= (
                (c.recipient_digest == recipient_digest("user", user)) & (c.app == app) & is_text
            )
    return condition


def _period(
    key: Column[str], search: MessageSearch, before: str | None, connection: Connection
) -> Conditions:
    starts = [] if search.since is None else [first_id_at(search.since)]
    ends = [] if search.until is None else [first_id_at(search.until)]
    ends += [before] if before else []
    if search.campaign is not None:  # Its ids lie together, so it needs no index of its own.
        first, end = campaign_span(search.campaign, connection)
        starts.append(first_id_at(first))
        ends.append(first_id_at(end))
    conditions = [key >= max(starts)] if starts else []
    return conditions + ([key < min(ends)] if ends else [])


def _unindexed(column: Column[Any], *, if_: bool) -> ColumnElement[Any]:
    """Return the column, or if asked an equal expression for which no index can be used."""
    return column + 0 if if_ else column


def _in_other_table(
    key: Column[str], outer: Column[str], conditions: Conditions
) -> ColumnElement[bool]:
    """Test the same message's row in another table. Unlike a join, this cannot be reordered."""
    return select(and_(*conditions)).where(key == outer).scalar_subquery()
