"""Finds messages, newest first.

Queries are written so that the narrowest condition picks the index. The planner cannot be left to
choose, since its statistics for today's partition are always out of date.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, and_, select

from pabal.domain.masking import masked
from pabal.history.block_search import find_in_blocks
from pabal.history.conditions import IdRange, MessageSearch
from pabal.history.rollups import campaign_span
from pabal.history.rows import HistoryRows
from pabal.history.tables import messages, statuses, steps
from pabal.infra.sql.columns import first_id_at, label_digest, recipient_digest
from pabal.users.tables import users

__all__ = ["MessageSearch", "find"]

Conditions = list[ColumnElement[bool]]
_Way = int | set[str]
"""The digest that a message's recipient must have, or the ids that it must be among."""

_MOST_USERS_OF_A_PHONE = 20
_LAST_ID = "f" * 32


def find(rows: HistoryRows, search: MessageSearch, before: str | None, limit: int) -> list[str]:
    """Return up to `limit` matching message ids below the id `before`, newest first."""
    within = _id_range(search, before, rows.connection)
    in_blocks = find_in_blocks(rows, search, within, limit)
    if len(in_blocks) >= limit:  # Older rows cannot make the page.
        within = within._replace(start=in_blocks[limit - 1])
    found = set(in_blocks)
    for recipient in product(*_recipients(rows, search)):
        found.update(_find_in_rows(rows, search, recipient, within, limit))
    return sorted(found, reverse=True)[:limit]


def _find_in_rows(
    rows: HistoryRows, search: MessageSearch, recipient: Sequence[_Way], within: IdRange, limit: int
) -> list[str]:
    narrow = [messages.c.recipient_digest == way for way in recipient if isinstance(way, int)]
    parameters: dict[str, Any] = {}
    if listed := [way for way in recipient if isinstance(way, set)]:
        is_listed, parameters = rows.backend.among(messages.c.id, set.intersection(*listed))
        narrow.append(is_listed)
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
    key = table.c.id
    conditions = [key >= within.start] if within.start > first_id_at(0) else []
    conditions += [key < within.end] if within.end < _LAST_ID else []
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
    query = select(rows.backend.as_hex(key)).where(*conditions)
    return rows.ids(query.order_by(key.desc()).limit(limit).params(parameters))


def _recipients(rows: HistoryRows, search: MessageSearch) -> list[list[_Way]]:
    """Return, for each recipient asked for, the ways in which a message can match it."""
    recipients: list[list[_Way]] = []
    if search.user is not None:
        recipients.append([recipient_digest("user", search.user)])
    for kind, address in search.addresses().items():
        recipients.append([recipient_digest(kind, address)])
        if search.through_profiles and (sent := _sent_to(rows, kind, address)):
            recipients[-1].append(sent)
    return recipients


def _sent_to(rows: HistoryRows, kind: str, address: str) -> set[str]:
    """Return the messages that had a delivery to this address."""
    went_there = steps.c.address_digest == recipient_digest(kind, address)
    found = set(rows.ids(select(rows.backend.as_hex(steps.c.message_id)).where(went_there)))
    return found | _old_texts_to(rows, address) if kind == "phone" else found


def _old_texts_to(rows: HistoryRows, phone: str) -> set[str]:
    """Return the texts that 0.1.1, which kept only the masked number, sent to its present users."""
    c, found = messages.c, set()
    owners = select(users.c.app, users.c.user_id).where(users.c.phone == phone)
    is_old_call = steps.c.verdict.is_not(None) & steps.c.address_digest.is_(None)
    went_there = [steps.c.address == masked(phone), is_old_call]
    is_old_text = select(steps.c.message_id).where(steps.c.message_id == c.id, *went_there).limit(1)
    for app, user in rows.connection.execute(owners.limit(_MOST_USERS_OF_A_PHONE)).all():
        theirs = c.recipient_digest == recipient_digest("user", user), c.app == app
        query = select(rows.backend.as_hex(c.id)).where(*theirs)
        found.update(rows.ids(query.where(is_old_text.scalar_subquery().is_not(None))))
    return found


def _id_range(search: MessageSearch, before: str | None, connection: Connection) -> IdRange:
    starts = [first_id_at(search.since or 0)]
    ends = [before or _LAST_ID] + ([] if search.until is None else [first_id_at(search.until)])
    if search.campaign is not None:  # Its ids lie together, so it needs no index of its own.
        first, end = campaign_span(search.campaign, connection)
        starts.append(first_id_at(first))
        ends.append(first_id_at(end))
    return IdRange(max(starts), min(ends))


def _unindexed(column: Column[Any], *, if_: bool) -> ColumnElement[Any]:
    """Return the column, or if asked an equal expression for which no index can be used."""
    return column + 0 if if_ else column


def _in_other_table(
    key: Column[str], outer: Column[str], conditions: Conditions
) -> ColumnElement[bool]:
    """Test the same message's row in another table. Unlike a join, this cannot be reordered."""
    return select(and_(*conditions)).where(key == outer).scalar_subquery()
