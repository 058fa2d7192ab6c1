"""Finds messages in blocks: an index names the blocks that may match, and each is then checked."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select

from pabal.domain.event_columns import MessageColumns, StepColumns
from pabal.history.blocks import block_of, digest_terms, in_batches, text_terms
from pabal.history.conditions import IdRange, MessageSearch
from pabal.history.rows import HistoryRows
from pabal.history.tables import block_statuses, message_blocks
from pabal.infra.sql.columns import label_digest, recipient_digest

_FIRST_BATCH = 4
_LARGEST_BATCH = 128


def find_in_blocks(
    rows: HistoryRows, search: MessageSearch, within: IdRange, limit: int
) -> list[str]:
    """Return the ids of matching messages, newest first: at least `limit`, or all there are."""
    found: list[str] = []
    for keys in _candidates(rows, search, within):
        blocks = rows.blocks.messages(keys)
        steps = rows.blocks.steps(blocks) if search.addresses() and search.through_profiles else {}
        matches = {key: _matching(blocks[key], steps.get(key), search) for key in blocks}
        statuses = rows.blocks.statuses([k for k in matches if matches[k]] if search.status else ())
        for block, theirs in matches.items():
            if search.status:
                theirs = [key for key in theirs if statuses[block].get(key) == search.status]
            found += filter(within.includes, theirs)
        if len(found) >= limit:
            break
    return sorted(found, reverse=True)


def ids_in_blocks(rows: HistoryRows, first_id: str, last_id: str, limit: int) -> list[str]:
    """Return ids from `first_id` to `last_id`, oldest first: at least `limit`, or all there are."""
    key, found = message_blocks.c.id, []
    query = select(rows.backend.as_hex(key)).where(key.between(block_of(first_id), last_id))
    # Each block has a message, but the first one's may all lie before the range.
    for keys in in_batches(rows.ids(query.order_by(key).limit(limit + 1)), _FIRST_BATCH):
        for messages in rows.blocks.messages(keys).values():
            found += [each for each in messages.ids if first_id <= each <= last_id]
        if len(found) >= limit:
            break
    return sorted(found)


def _candidates(
    rows: HistoryRows, search: MessageSearch, within: IdRange
) -> Iterator[Sequence[str]]:
    """Yield batches of the blocks that may hold a match, newest first."""
    start, end = block_of(within.start), within.end
    if terms := _terms(search):
        yield from in_batches(
            [key for key in rows.blocks.with_terms(terms) if start <= key < end],
            _LARGEST_BATCH // 4,
        )
        return
    c, conditions = block_statuses.c, []
    if search.status:
        conditions.append(c.status == str(search.status))
    if search.caller is not None:
        conditions.append(c.caller_digest == label_digest(search.caller))
    size = _FIRST_BATCH
    query = select(rows.backend.as_hex(c.id)).where(*conditions, c.id >= start)
    while keys := rows.ids(query.where(c.id < end).order_by(c.id.desc()).limit(size)):
        yield sorted(set(keys))
        end, size = keys[0], min(size * 2, _LARGEST_BATCH)


def _terms(search: MessageSearch) -> set[int]:
    """Return the terms of the narrowest condition. A matching block has at least one of them."""
    if search.user is not None:
        return text_terms([search.user])
    for kind, address in search.addresses().items():
        return text_terms([address]) | digest_terms([recipient_digest(kind, address)])
    return text_terms([] if search.reference is None else [search.reference])


def _matching(
    messages: MessageColumns, steps: StepColumns | None, search: MessageSearch
) -> Sequence[str]:
    """Return the ids of a block's messages that meet every condition but status and time."""
    if search.user is not None:
        messages = messages.matching("to", search.user.__eq__).matching("kind", "user".__eq__)
    for kind, address in search.addresses().items():
        direct = messages.matching("kind", kind.__eq__)
        digest = recipient_digest(kind, address)
        theirs = set(direct.where([to.lower() == address.lower() for to in direct["to"]]).ids)
        if steps:
            theirs.update(steps.matching("address_digest", {digest}.__contains__).ids)
        messages = messages.of_messages(theirs)
    for name in ("reference", "app", "campaign", "caller"):
        if (value := getattr(search, name)) is not None:
            messages = messages.matching(name, {value}.__contains__)
    if search.apps is not None:
        messages = messages.matching("app", search.apps.__contains__)
    return messages.ids
