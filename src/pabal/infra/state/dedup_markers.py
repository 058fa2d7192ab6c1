"""Marks as both back ends store them.

A stored mark is one integer: the delivery's id, with the class of its outcome as a further decimal
digit. Lists of them travel as JSON, which is far cheaper to make than a parameter for each.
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


def stored_by_bucket(marks: Iterable[DedupMarker]) -> dict[str, tuple[int, list[int]]]:
    """For each bucket, the Unix time to keep it until, and its stored marks."""
    stored = defaultdict(list)
    times = defaultdict(list)
    for bucket, delivery, outcome, keep_until in marks:
        stored[bucket].append(delivery * 10 + outcome)
        times[bucket].append(keep_until)
    return {
        bucket: (math.ceil(min(max(times[bucket]), _FAR_FUTURE)), stored[bucket])
        for bucket in stored
    }


def outcomes(keys: Sequence[MarkerKey], found: Sequence[tuple[str, int]]) -> list[int]:
    """The class of each key, given the buckets and stored marks found. The lowest of two wins."""
    if not found:
        return [0] * len(keys)
    lowest = {(bucket, mark // 10): mark % 10 for bucket, mark in sorted(found, reverse=True)}
    return [lowest.get(key, 0) for key in keys]
