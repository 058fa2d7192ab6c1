"""A campaign's lead over the senders, in a topic that it shares with other callers."""

from types import SimpleNamespace

import pytest

from pabal.campaigns import back_pressure
from pabal.campaigns.back_pressure import MAX_QUEUED, QueueHeadroom
from pabal.domain.events import Status
from pabal.log.interface import Checkpoint, Partition
from pabal.settings import load_settings

CHUNK, RECORDS_IN_A_CHUNK = 1000, 4
PARTITION = Partition("pabal.send.bulk.sms", 0)


class Installation:
    """Stands in for the log's inspector and for history."""

    def __init__(self):
        self.end = self.lag = self.sent = self.readings = self.now = 0
        self.campaign = SimpleNamespace(id="spring", queued=0, left_out=0)
        self.headroom = QueueHeadroom(load_settings(None, {}), self)

    def checkpoints(self, group):
        self.readings += 1
        return {PARTITION: Checkpoint(self.end - self.lag, "")}

    def extents(self, topics):
        return {PARTITION: range(self.end)}

    async def campaign_counts(self, campaign):
        return {Status.SENT: self.sent}

    def append(self, records):
        self.end += records
        self.lag += records

    async def feed(self):
        """Queues chunks until there is no room, and returns how many messages that was."""
        request = SimpleNamespace(lane="bulk", channel="sms", reach=SimpleNamespace(test=False))
        report, before = SimpleNamespace(columns=("phone",)), self.campaign.queued
        plan = SimpleNamespace(campaign=self.campaign, request=request, report=report)
        while await self.headroom.reserve(plan, CHUNK):
            self.campaign.queued += CHUNK
            self.append(RECORDS_IN_A_CHUNK)
        return self.campaign.queued - before


@pytest.fixture
async def site(monkeypatch):
    """A campaign that has queued as much as it may, all of which has left the topic."""
    site = Installation()
    monkeypatch.setattr(back_pressure, "inspector_of", lambda settings: site)
    monkeypatch.setattr(back_pressure, "time", SimpleNamespace(monotonic=lambda: site.now))
    assert await site.feed() == MAX_QUEUED
    site.lag, site.now = 0, 1.5
    return site


async def test_single_messages_that_have_come_and_gone_do_not_raise_the_limit(site):
    site.sent = site.campaign.queued
    site.end += 1_000_000
    assert await site.feed() == MAX_QUEUED


async def test_a_few_stuck_records_of_another_caller_do_not_stop_it(site):
    site.sent = site.campaign.queued
    site.append(50)
    assert await site.feed() == MAX_QUEUED


async def test_it_goes_on_while_history_is_behind(site):
    assert await site.feed() == MAX_QUEUED


async def test_it_follows_history_between_two_readings_of_the_log(site):
    await site.feed()
    readings = site.readings
    assert await site.feed() == 0
    site.sent = site.campaign.queued - MAX_QUEUED + 2 * CHUNK
    assert await site.feed() == 2 * CHUNK
    assert site.readings == readings


async def test_it_waits_for_a_long_queue_of_other_callers(site):
    site.append(MAX_QUEUED)
    assert await site.feed() == 0
