"""Polling the vendors' 080 opt-out lists."""

import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec import json

from pabal.consent import opt_out_poller
from pabal.consent.opt_out_poller import OptOutPoller
from pabal.delivery.records import RecordBuilder
from pabal.domain.receipts import ReceiptBatch
from pabal.framework.topics import Topics
from pabal.log import LogUnavailable
from pabal.providers.korean.opt_outs import opt_out_of
from pabal.providers.vendor import OptOut, OptOutPage
from pabal.simulator import Simulators, faults
from tests.providers.korean.samples import TABLES, adapter_of
from tests.support.site import phone

LAST_YEAR = int(time.time()) - 365 * 86_400 + 0.5


class Rig:
    def __init__(self, adapter, vendor=None):
        self.vendor = vendor
        self.log = SimpleNamespace(append=AsyncMock())
        to_receipts = RecordBuilder(Topics("pabal")).to_receipts
        self.poller = OptOutPoller(adapter, lambda found: self.log.append(to_receipts(found)))

    async def poll(self):
        """The numbers that one poll reports, each with its time."""
        self.log.append.reset_mock()
        await self.poller.poll()
        records = [record for call in self.log.append.await_args_list for record in call.args[0]]
        news = [json.decode(record.value, type=ReceiptBatch) for record in records]
        return {each.receipt.opted_out: each.at for some in news for each in some.reports}

    def call(self, count, at=None):
        numbers = {phone() for _ in range(count)}
        self.vendor.inject(faults.OptOutCall(numbers, at))
        return numbers


@pytest.fixture(params=["solapi", "nhn"])
async def rig(request, tmp_path):
    name = request.param
    async with Simulators(tmp_path) as simulators:
        adapter = adapter_of(name, simulators.providers(name)[name])
        assert adapter.has_opt_out_list
        yield Rig(adapter, simulators.vendors[name])
        await adapter.close()


async def test_the_whole_list_is_read_first_and_then_only_what_is_new(rig, monkeypatch):
    old = rig.call(1200, LAST_YEAR)
    assert await rig.poll() == dict.fromkeys(old, pytest.approx(LAST_YEAR, abs=0.5))
    assert rig.vendor.counts.lookups == 3
    new = rig.call(2) | rig.call(1, time.time() - 300)
    assert (await rig.poll()).keys() == new
    assert await rig.poll() == {}
    assert rig.vendor.counts.lookups == 5
    backdated = rig.call(1, LAST_YEAR)
    monkeypatch.setattr(opt_out_poller, "FULL_READ_INTERVAL", 0)
    assert (await rig.poll()).keys() == old | backdated


@pytest.mark.parametrize(
    "fault", [faults.Throttle(lookups=True), faults.Answer(200, html="<p>", lookups=True)]
)
async def test_no_refusal_is_lost_to_a_failure_of_the_vendor_or_the_log(rig, fault, caplog):
    numbers = sorted(rig.call(600, LAST_YEAR), reverse=True)
    rig.vendor.inject(fault)
    assert await rig.poll() == await rig.poll() == {}
    assert "could not read a vendor's opt-out list" in caplog.text
    rig.vendor.heal()
    rig.log.append.side_effect = [None, LogUnavailable("the disk is full"), None]
    with pytest.raises(LogUnavailable):
        await rig.poller.poll()
    assert list(await rig.poll()) == numbers[500:]


@pytest.mark.parametrize("answer", [RuntimeError(), None, OptOutPage([], "again")])
async def test_a_broken_plug_in_neither_stops_nor_holds_the_poller(answer):
    last = OptOutPage([OptOut("+821020000001", 4e9)])
    first = OptOutPage([], "again")
    poll_opt_outs = AsyncMock(side_effect=[first, answer, last])
    rig = Rig(SimpleNamespace(name="acme", poll_opt_outs=poll_opt_outs))
    assert await rig.poll() == {}
    assert (await rig.poll())["+821020000001"] <= time.time()


def test_entries_are_read_as_the_vendors_write_them():
    at = 1_526_285_249
    assert opt_out_of("01020000001", "2018-05-14 17:07:29.0") == ("+821020000001", at + 0.999)
    assert opt_out_of("010-2000-0001", "2018-05-14T08:07:29.250Z") == ("+821020000001", at + 0.25)
    assert time.time() <= opt_out_of("01020000001", None).at
    assert opt_out_of(None, "2018-05-14") is None


def test_nhn_cloud_has_no_list_without_an_080_number():
    assert not adapter_of("nhn", TABLES["nhn"]).has_opt_out_list
