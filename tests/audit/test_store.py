import asyncio
from unittest.mock import Mock

import pytest

from pabal.audit.rules import Actor
from pabal.domain.messages import Content
from pabal.infra.sql.backend import StoreUnavailable

ME = Actor("me\0", "console", "abc")


async def test_an_entry_keeps_only_harmless_details_and_is_unknown_if_cut_off(store):
    with pytest.raises(asyncio.CancelledError):
        async with store.audit.recording(ME, "first", "POST /\udcff\0", str):
            raise asyncio.CancelledError
    async with store.audit.recording(ME, "second", "PUT /", str) as details:
        details |= {"caller": "a\0", "name": "pabal_" + "x" * 43, "weights": {"nhn": 1}}
        details |= {"body": "hi", "message": "hi", "template": Content(body="hi"), "url": "x"}

    second, first = await store.audit.page(None, 10, actor=ME.name)

    assert (first.outcome, first.target, second.outcome) == ("unknown", "POST /?\0", "ok")
    assert second.details == {"caller": "a\0", "name": "…", "weights": {"nhn": 1}}


async def test_an_action_that_cannot_be_recorded_does_not_start(store):
    act = Mock()
    await store.close()

    with pytest.raises(StoreUnavailable):
        async with store.audit.recording(ME, "act", "POST /", str):
            act()

    act.assert_not_called()
