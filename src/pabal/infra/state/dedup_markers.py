"""Encodes dedup markers as both back ends store them.

A stored marker is one integer: the delivery's id, with the code of how it ended as one more
decimal digit. Lists of them travel as JSON, which is far cheaper than a parameter for each.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pabal.infra.state.interface import DedupMarker, MarkerKey

_FAR_FUTURE = 1 << 40  # Redis refuses times much later, and would be left with no expiry.


def ids_by_bucket(keys: Sequence[MarkerKey]) -> dict[str, list[int]]:
    ids = defaultdict(list)
    for bucket, delivery in keys:
        ids[bucket].append(delivery)
    return ids


def stored_by_bucket(markers: Iterable[DedupMarker]) -> dict[str, tuple[int, list[int]]]:
    """Return, for each bucket, the Unix time to keep it until and its encoded markers."""
    stored = defaultdict(list)
    times = defaultdict(list)
    for bucket, delivery, outcome, keep_until in markers:
        stored[bucket].append(delivery * 10 + outcome)
        times[bucket].append(keep_until)
    return {
        bucket: (math.ceil(min(max(times[bucket]), _FAR_FUTURE)), stored[bucket])
        for bucket in stored
    }


def outcomes(keys: Sequence[MarkerKey], found: Sequence[tuple[str, int]]) -> list[int]:
    """Return each key's code among the stored markers `found`, or 0. Of two, the lowest wins."""
    if not found:
        return [0] * len(keys)
    lowest = {(bucket, marker // 10): marker % 10 for bucket, marker in sorted(found, reverse=True)}
    return [lowest.get(key, 0) for key in keys]
