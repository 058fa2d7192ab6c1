"""A commit's metadata, before base64."""

import base64
import random
from contextlib import suppress
from itertools import accumulate, pairwise

from pabal.consumer.inspection import starting_state
from pabal.consumer.offset_map import (
    BacklogKind,
    OffsetMap,
    StoredBacklog,
    UnreadableMap,
    decode,
    encode,
)
from pabal.log.interface import Checkpoint

CODEC = None
_BASE, _LOG = 1000, range(2000)


def seeds():
    rng = random.Random(1)
    for longest, count, budget in [(3, 20, 99), (300, 4, 99), (10**6, 3, 99), (1, 400, 60)]:
        edges = list(accumulate((rng.randint(1, longest) for _ in range(2 * count)), initial=_BASE))
        state = OffsetMap(_BASE, tuple(zip(edges[1::2], edges[2::2], strict=True)))
        backlogs = [
            StoredBacklog(BacklogKind.KAFKA_KEY, b"digest", _BASE - 50, edges[2], 3),
            StoredBacklog(BacklogKind.TENANT, b"others", edges[1], state.end, 1),
        ]
        for each in state, state.with_backlogs(backlogs):
            yield base64.b64decode(encode(each, budget))


def check(data):
    metadata = base64.b64encode(data).decode()
    try:
        state = decode(_BASE, metadata)
    except UnreadableMap:
        return False
    _assert_sound(state)
    start, _ = starting_state(Checkpoint(_BASE, metadata), _LOG)
    assert all(end <= _LOG.stop for end in [start.end, *(b.end for b in start.backlogs)]), start
    if len(state.done) < 1000:
        # As `pabal offsets skip` would store it.
        with suppress(ValueError):
            state = state.with_finished(state.base)
        state = state.without_backlogs().with_backlogs(state.backlogs)
        for budget in 4000, 40:
            _assert_never_overstates(decode(state.base, encode(state, budget)), state)
    return True


def _assert_sound(state):
    edges = [state.base - 1, *(edge for each in state.done for edge in each)]
    assert all(lower < higher for lower, higher in pairwise(edges)), state
    assert all(state.base <= b.start < b.end for b in state.backlogs), state


def _assert_never_overstates(stored, state):
    _assert_sound(stored)
    assert stored.done == state.done[: len(stored.done)], (stored, state)
    # Within what is stored as done, every backlog must still be an exception.
    assert _exceptions(stored, stored.end) == _exceptions(state, stored.end), (stored, state)


def _exceptions(state, end):
    return {(b.kind, b.digest, b.start, min(b.end, end)) for b in state.backlogs if b.start < end}
