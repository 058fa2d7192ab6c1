"""Columns of events on their way into history's blocks, and out again as timelines."""

from pabal.history.stage import arrivals_of
from tests.fuzz import event_columns
from tests.fuzz.database import scratch_store

CODEC, seeds = event_columns.CODEC, event_columns.seeds

_YEAR_4757 = "5".ljust(32, "0")
"""History leaves out the ids from this one on, as damaged."""


def check(data):
    if (record := event_columns.decoded(data)) is None:
        return False
    store, run = scratch_store("history")
    run(_store_and_read(store.history, record))
    return True


async def _store_and_read(history, record):
    """An exception here would make the history stage retry the record for ever."""
    await history.write_arrivals(arrivals_of([record]))
    accepted_ids = set(record.accepted.ids if record.accepted else ())
    wanted = sorted(accepted_ids | set(record.steps.ids if record.steps else ()))[:20]
    found = {timeline.id for timeline in await history.timelines_of(wanted)}
    assert found >= {key for key in accepted_ids.intersection(wanted) if key < _YEAR_4757}
    assert all(key < _YEAR_4757 for key in found)
