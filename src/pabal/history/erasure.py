"""Erases a person's messages from history, and rejects those still on their way through the log.

Two traces stay for a time: a digest of each user id and address, and the bare id of each message.
`pabal.erasure` drives this, and knows the other features that hold the person's data.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from sqlalchemy import ColumnElement, select

from pabal.channels.registry import DEVICE_KINDS
from pabal.domain import ids
from pabal.domain.event_columns import MessageColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.masking import masked
from pabal.domain.messages import RecipientKind
from pabal.history.blocks import MessageBlock, block_of, digest_terms, in_batches, text_terms
from pabal.history.opens import erase_opens
from pabal.history.rollups import RollupChanges
from pabal.history.rows import HistoryRows, by_message, searched_recipient
from pabal.history.tables import ERASED, messages
from pabal.history.timeline import outcome_of
from pabal.holds.store import cancellations
from pabal.infra.sql.columns import digest, label_digest, recipient_digest
from pabal.users.tables import erasures

Recipient = tuple[RecipientKind, str]
EraseRelated = Callable[[HistoryRows, Collection[AcceptedMessage]], None]
"""Erases what other features store about these messages, in history's transaction."""

ANY_APP = 0
_AT_ONCE = 2000


def record_erasures(
    rows: HistoryRows, apps: Mapping[Recipient, str | None], now: float, until: float
) -> None:
    """Record, up to `until`, that each recipient was erased in its app. None means every app."""
    for recipient, app in apps.items():
        key = recipient_digest(*recipient), ANY_APP if app is None else digest(app)
        insert = rows.backend.upsert(erasures).values((*key, now, until))
        rows.connection.execute(
            insert.on_conflict_do_update(
                index_elements=erasures.primary_key, set_={"at": now, "keep_until": until}
            )
        )


def erasure_times(rows: HistoryRows, digests: list[int]) -> dict[tuple[int, int], float]:
    """Return when any of these recipients was erased, by the digests of recipient and app."""
    columns = list(erasures.c["recipient_digest", "app_digest", "at"])
    found = digests and rows.backend.select_among(rows.connection, columns, columns[0], digests)
    return {(row[0], row[1]): row[2] for row in found or ()}


def erased_at(times: Mapping[tuple[int, int], float], recipient: int, app: int) -> float:
    """Return the recipient's last erasure among `times` that applies to this app, or -inf."""
    return max(times.get((recipient, each), -math.inf) for each in (app, ANY_APP))


def erase_batch(
    app: str | None,
    recipients: Collection[Recipient],
    now: float,
    erase_related: EraseRelated,
    rows: HistoryRows,
) -> bool:
    """Erase a batch of the messages to these recipients, and return whether there may be more.

    A message that is still scheduled is cancelled too.
    """
    backend = rows.backend
    theirs = messages.c.recipient_digest.in_([recipient_digest(*each) for each in recipients])
    query = select(backend.as_hex(messages.c.id)).where(theirs, *in_app(app))
    found = rows.messages(rows.ids(query.limit(_AT_ONCE)))
    before = rows.statuses(found)
    _forget(rows, list(found.values()), before, rows.steps(list(found)), now, erase_related)
    _leave_only_ids(rows, found)
    return len(found) == _AT_ONCE


def blocks_naming(recipients: Collection[Recipient], rows: HistoryRows) -> list[Sequence[str]]:
    """Return batches of the blocks that may hold messages to these recipients."""
    terms = text_terms(_shown(*each) for each in recipients)
    terms |= digest_terms(recipient_digest(*each) for each in recipients)
    return list(in_batches(rows.blocks.with_terms(terms)))


def erase_in_blocks(
    keys: Sequence[str],
    app: str | None,
    recipients: Collection[Recipient],
    now: float,
    erase_related: EraseRelated,
    rows: HistoryRows,
) -> None:
    """Like `erase_batch`, for all the messages to these recipients in these blocks."""
    found: list[AcceptedMessage] = []
    before: dict[str, str] = {}
    steps: dict[str, list[DeliveryEvent]] = {}
    for block in rows.blocks.load(keys).values():
        if theirs := _messages_to(block, app, recipients):
            found += theirs
            before |= {message.id: block.statuses[message.id] for message in theirs}
            erased = {message.id for message in theirs}
            steps |= by_message(block.steps.of_messages(erased).events())
            block.erase(erased)
            rows.blocks.replace(block)
    rows.blocks.flush()
    _forget(rows, found, before, steps, now, erase_related)


def reject_erased(
    rows: HistoryRows,
    new: Collection[AcceptedMessage],
    digests: Mapping[str, int | None],
    now: float,
    erase_related: EraseRelated,
) -> list[str]:
    """Erase the new messages that were accepted before their recipient was erased.

    Returns their ids. `digests` has the digest of each message's recipient, by message id.
    """
    if not new:
        return []
    times = _erasures_since(rows, ids.accepted_at(min(message.id for message in new)))
    refused = [each for each in new if _is_refused(each, digests[each.id], times)] if times else []
    reject(rows, refused, now, erase_related)
    keys = [message.id for message in refused]
    _leave_only_ids(rows, keys)
    return keys


def accepted_before_erasure(
    rows: HistoryRows, blocks: Sequence[MessageColumns]
) -> list[AcceptedMessage]:
    """Return the messages of these blocks that predate their recipient's erasure."""
    oldest = min((block.ids[0] for block in blocks), default=None)
    if not oldest or not (times := _erasures_since(rows, ids.accepted_at(oldest))):
        return []
    erased = {recipient for recipient, _ in times}
    refused = []
    for block in blocks:
        fields = zip(block["kind"], block["to"], block["token_digest"], strict=True)
        digests = [token or recipient_digest(kind, to) for kind, to, token in fields]
        for message in block.where(map(erased.__contains__, digests)).events():
            if _is_refused(message, searched_recipient(message), times):
                refused.append(message)
    return refused


def reject(
    rows: HistoryRows, refused: Sequence[AcceptedMessage], now: float, erase_related: EraseRelated
) -> None:
    """Cancel new messages that must not be stored, and erase what other features have of them."""
    if refused:
        _cancel(rows, [message for message in refused if (message.send_at or 0) > now], now)
        erase_related(rows, refused)


def scopes_of(
    app: str, recipients: Collection[Recipient], in_every_app: bool
) -> dict[Recipient, str | None]:
    """Return the app in which each recipient is to be erased, or None for every app.

    A user id is only ever erased in its own app, since in another it names someone else.
    """
    return {to: None if in_every_app and to[0] != "user" else app for to in recipients}


def in_app(app: str | None) -> list[ColumnElement[bool]]:
    """Return the conditions that select an app's messages. None selects every app's."""
    return [] if app is None else [messages.c.app == app]


def _cancel(rows: HistoryRows, scheduled: Sequence[AcceptedMessage], now: float) -> None:
    if scheduled:
        ends = {message.id: message.expires_at + CLOCK_SKEW for message in scheduled}
        cancelled = [(key, now, until, None, until) for key, until in ends.items()]
        rows.backend.insert_new(rows.connection, cancellations, cancelled)


def _erasures_since(rows: HistoryRows, since: float) -> dict[tuple[int, int], float]:
    """Like `erasure_times`, for everyone erased since then: few, unless history is behind."""
    query = select(*erasures.c["recipient_digest", "app_digest", "at"]).where(
        erasures.c.at >= since
    )
    return {(row[0], row[1]): row[2] for row in rows.backend.select_all(rows.connection, query)}


def _is_refused(
    message: AcceptedMessage, recipient: int | None, times: Mapping[tuple[int, int], float]
) -> bool:
    if recipient is None:
        return False
    return ids.accepted_at(message.id) <= erased_at(
        times, recipient, label_digest(message.app) or 0
    )


def _messages_to(
    block: MessageBlock, app: str | None, recipients: Collection[Recipient]
) -> list[AcceptedMessage]:
    digests = {recipient_digest(*recipient) for recipient in recipients}
    shown = {_shown(*recipient).lower() for recipient in recipients}
    pairs = zip(block.messages["to"], block.messages["token_digest"], strict=True)
    alike = block.messages.where([token in digests or to.lower() in shown for to, token in pairs])
    # A push that 0.1.1 accepted has no digest, and goes by its masked token alone.
    return [
        message
        for message in alike.events()
        if app in (None, message.app) and searched_recipient(message) in {None, *digests}
    ]


def _shown(kind: RecipientKind, to: str) -> str:
    return masked(to) if kind in DEVICE_KINDS else to


def _forget(
    rows: HistoryRows,
    erased: Sequence[AcceptedMessage],
    statuses: Mapping[str, str],
    steps: Mapping[str, Sequence[DeliveryEvent]],
    now: float,
    erase_related: EraseRelated,
) -> None:
    """Take stored messages out of their campaigns' counts, and out of other features."""
    if erased:
        rollup_changes = RollupChanges()
        for message in erased:
            rollup_changes.move(message, statuses.get(message.id), None)
            rollup_changes.count_reason(
                message, *outcome_of(message, steps.get(message.id, ())), -1
            )
        rollup_changes.store(rows.backend, rows.connection)
        _cancel(rows, [each for each in erased if statuses.get(each.id) == Status.SCHEDULED], now)
        erase_opens(rows.connection, [message.id for message in erased])
        erase_related(rows, erased)


def _leave_only_ids(rows: HistoryRows, keys: Collection[str]) -> None:
    if keys:
        rows.delete(keys)
        rows.add_statuses([(key, ERASED, None) for key in keys])


def erase_content(rows: HistoryRows, message_id: str) -> None:
    """Remove the content that was kept with a message. It locks out history's other writers."""
    rows.backend.lock_history(rows.connection)
    rows.connection.execute(
        messages.update().where(messages.c.id == message_id).values(content=None)
    )
    for block in rows.blocks.load([block_of(message_id)]).values():
        pairs = zip(block.messages.ids, block.messages["content"], strict=True)
        kept = [None if key == message_id else content for key, content in pairs]
        block.messages = block.messages.with_column("content", kept)
        rows.blocks.replace(block)
    rows.blocks.flush()
