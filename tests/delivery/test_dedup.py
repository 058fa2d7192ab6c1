import logging
from types import SimpleNamespace
from unittest.mock import AsyncMock

from pabal.delivery.dedup import DedupMarkers
from pabal.infra.state.interface import StateUnavailable


async def test_answers_from_a_clusters_other_nodes_do_not_end_an_outage(caplog):
    caplog.set_level(logging.INFO)
    answers = [StateUnavailable("a node is silent"), [1], [1]] * 5 + [[1]] * 8
    marks = DedupMarkers(SimpleNamespace(read_markers=AsyncMock(side_effect=answers)), "realtime")
    read = [await marks.read_many([(0, 0)]) for _ in answers]
    assert read == [[0], [1], [1]] * 5 + [[1]] * 8
    assert caplog.messages == [
        "dedup markers are unavailable; realtime continues without them",
        "dedup markers are available again",
    ]
