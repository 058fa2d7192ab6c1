"""Keeps a replayed shared record from sending the deliveries that it has passed to a retry topic.

A shared record is read again, whole, if its partition moves before all its deliveries are done.
One that awaits a retry has no dedup marker yet. It would be sent at once, before any `Retry-After`,
and from then on be retried twice over. So it gets a *retry marker*, after its retry is in the log.

That marker stops only a copy with no attempts, and so never the retry itself. A bucket also gets a
flag with its first retry marker, and a bucket without one costs no further look-up.
"""

import time
from collections.abc import Sequence

from pabal.delivery.dedup import DedupMarkers, dedup_marker
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.ids import DELIVERY_ID_BITS, marker_bucket
from pabal.domain.messages import Delivery

AWAITS_RETRY = -1

_FLAG = 1 << DELIVERY_ID_BITS - 1
"""The id of a bucket's flag, and the bit in which a retry marker's differs from its delivery's."""


async def read_markers(markers: DedupMarkers, deliveries: list[Delivery]) -> Sequence[int]:
    """Return each delivery's `FinalOutcome.marker`, or `AWAITS_RETRY`, or 0 if it is to be sent."""
    keys = [(marker_bucket(d.message.id), d.id) for d in deliveries]
    buckets = list({key[0] for key, d in zip(keys, deliveries, strict=True) if d.message.shared})
    answers = await markers.read_many(keys + [(bucket, _FLAG) for bucket in buckets])
    found, flags = list(answers[: len(keys)]), answers[len(keys) :]
    if flagged := {bucket for bucket, flag in zip(buckets, flags, strict=True) if flag}:
        doubtful = {
            place: (bucket, delivery_id ^ _FLAG)
            for place, (bucket, delivery_id) in enumerate(keys)
            if bucket in flagged and not (found[place] or deliveries[place].attempts)
        }
        retried = await markers.read_many(list(doubtful.values())) if doubtful else ()
        for place, is_retried in zip(doubtful, retried, strict=True):
            found[place] = AWAITS_RETRY if is_retried else 0
    return found


async def write_retry_markers(markers: DedupMarkers, deliveries: list[Delivery]) -> None:
    """Mark deliveries that have had an attempt, and whose retry is in the log."""
    now = time.time()
    await markers.write_many(
        [
            dedup_marker(d.message.id, marker_id, FinalOutcome.SENT, d.message.expires_at, now)
            for d in deliveries
            for marker_id in (d.id ^ _FLAG, _FLAG)
        ]
    )
