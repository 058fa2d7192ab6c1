"""A record of a send or resolve topic."""

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.domain.shared_records import (
    SharedRecord,
    SharedRecordPacker,
    decode_deliveries,
    decode_messages,
)

CODEC = json


class _Stated(Struct):
    """What a record says of its recipients. Other fields are skipped, as a newer release's are."""

    to: list[str]
    contents: list[Raw]
    addresses: list[str] | None = None
    content_indexes: list[int] | None = None


def seeds():
    texts = [Content(body="주문"), Content(title="t", data={"k": "v"}, fcm={"a": [1]})]
    first = Message(1, "", "shop", "push", "bulk", "user", "", texts[0], 9.5, shared=True)
    messages = [
        replace(first, id=ids.message_id(7, n), to=f"u-{n}", content=texts[n % 2]) for n in range(4)
    ]
    packer = SharedRecordPacker()
    packer.add_all(messages, "")
    packer.add_resolved([(each, [("android", "a"), ("android", "b")]) for each in messages])
    return [value for _, _, value in packer.pack(3.0)]


def check(data):
    try:
        record = decode_deliveries(data)
        if not isinstance(record, SharedRecord):
            return True
        messages, deliveries = record.messages(), record.deliveries()
    except (ValueError, RecursionError):
        return False
    # The consumer's limits and turns go by `count`, before the recipients are decoded.
    assert len(messages) == len(deliveries) == record.count
    stated = json.decode(record.recipients, type=_Stated)
    assert [each.to for each in messages] == stated.to
    if stated.addresses is not None:
        assert [each.address for each in deliveries] == stated.addresses
    if len(stated.contents) > 1:  # Nobody may get another's text by default.
        assert len(stated.content_indexes or ()) == record.count
    for message, delivery in zip(messages, deliveries, strict=True):
        assert ids.is_message_id(message.id)
        # A retry or a fallback travels alone, and must be readable in its turn.
        assert decode_messages(json.encode(message)) == message
        assert decode_deliveries(json.encode(delivery)) == delivery
    return True
