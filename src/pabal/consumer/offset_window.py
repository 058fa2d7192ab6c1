"""The offset window: how far past its oldest unfinished record a partition may work.

A commit has room for only about 3 kB of offset map, and finished work that the map cannot describe
would run again after a restart. So records start only below the window's end, which moves up as
far as the map is expected to fit. It never moves down, so the work that shrinks the map can always
run. This module only does the arithmetic; `PartitionWork` keeps the window.
"""

from collections.abc import Collection, Iterable
from itertools import filterfalse, pairwise

from pabal.consumer import offset_map
from pabal.consumer.offset_map import WIDEST_BITSET, OffsetMap
from pabal.consumer.tracked_record import TrackedRecord

_LEAST_SPAN = 1000  # on a broker that takes next to no metadata, speed comes before repeats
_BITSET_OVERHEAD = 6
_USABLE = 0.9  # compressed sizes can only be estimated
_BITS_AS_RUNS = 3  # what one offset can add to a map that is too wide for a bitset


def safe_span(budget: int) -> int:
    """Return how many offsets fit in a map of `budget` characters, whichever are finished."""
    return max(_LEAST_SPAN, 8 * (offset_map.room_in(budget) - _BITSET_OVERHEAD))


def headroom(
    pending: Iterable[TrackedRecord],
    running: Collection[TrackedRecord],
    window_end: int,
    budget: int,
) -> int:
    """Return how many offsets past `window_end` can start without overfilling the map.

    `pending` are the records below `window_end` that the map lists, in offset order; there is at
    least one. It assumes that the `running` ones finish, as they would in a drain.
    """
    records = iter(pending)
    oldest = next(records)
    left = [oldest, *filterfalse(running.__contains__, records)]
    edges = pairwise([record.offset for record in left] + [window_end])
    done = tuple([(low + 1, high) for low, high in edges if high - low > 1])
    # Neighbours of one key finish in order. Any other record may yet break a run in two.
    loose = sum(
        record.next_in_key is None or record.next_in_key.offset != record.offset + 1
        for record in left
    )
    as_bitset = window_end + safe_span(budget) - oldest.offset <= WIDEST_BITSET
    size = offset_map.least_size(OffsetMap(oldest.offset, done), bitset=as_bitset)
    bits = 8 * (offset_map.room_in(budget) * _USABLE - size)
    return max(0, int(bits / (1 if as_bitset else _BITS_AS_RUNS)) - loose)
