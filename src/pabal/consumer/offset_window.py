"""How far ahead of its oldest unfinished record a partition may work. No I/O and no clock.

A commit has room for only so much of a map, and finished work beyond it would be repeated. So
records start only below a horizon, which moves up as far as the map is expected to fit. It never
moves down, so the work that shrinks the map can always run.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise, takewhile
from typing import Any

from pabal.consumer import offset_map
from pabal.consumer.offset_map import WIDEST_BITSET, OffsetMap
from pabal.consumer.record import Record

_LEAST_SPAN = 1000  # on a broker that takes next to no metadata, speed comes before repeats
_BITSET_OVERHEAD = 6
_USABLE = 0.9  # compressed sizes can only be estimated
_BITS_AS_RUNS = 3  # what one offset can add to a map that is too wide for a bitset


def safe_span(budget: int) -> int:
    """So many offsets fit in `budget` characters, whichever of them are finished."""
    return max(_LEAST_SPAN, 8 * (offset_map.room_in(budget) - _BITSET_OVERHEAD))


def headroom(
    pending: Iterable[Record[Any]], running: Collection[Record[Any]], horizon: int, budget: int
) -> int:
    """How many more offsets may be let through, going by the map that a drain would leave.

    `pending` rises, and its first record is below `horizon`.
    """
    oldest, *others = takewhile(lambda record: record.offset < horizon, pending)
    left = [oldest, *(record for record in others if record not in running)]
    edges = pairwise([*(record.offset for record in left), horizon])
    done = tuple((low + 1, high) for low, high in edges if high - low > 1)
    # Neighbours of one key finish in order. Any other record may yet break a run in two.
    loose = sum(record._next is None or record._next.offset != record.offset + 1 for record in left)
    as_bitset = horizon + safe_span(budget) - oldest.offset <= WIDEST_BITSET
    size = offset_map.least_size(OffsetMap(oldest.offset, done), bitset=as_bitset)
    bits = 8 * (offset_map.room_in(budget) * _USABLE - size)
    return max(0, int(bits / (1 if as_bitset else _BITS_AS_RUNS)) - loose)
