"""Lost answers, slow uploads and crashed checks."""

import asyncio
import tempfile
from contextlib import closing

import httpx
import pytest

from pabal.campaigns import cli_remote, uploads
from pabal.campaigns.dry_run_process import DryRunJob, start_dry_run
from pabal.campaigns.views import CampaignRequest
from pabal.infra.spreadsheets.table import BadFile
from pabal.settings import load_settings


def remote_that_gets(*answers):
    coming = iter(answers)

    def answer(request):
        if (status := next(coming)) is None:
            raise httpx.ReadError("lost")
        return httpx.Response(status, json={"id": "c1"})

    remote = cli_remote.CampaignRemote("http://127.0.0.1:1", "key")
    remote._http.close()
    remote._http = httpx.Client(transport=httpx.MockTransport(answer))
    return closing(remote)


def test_a_start_whose_answer_is_lost_is_repeated_and_names_the_campaign_if_it_fails():
    with remote_that_gets(None, 200) as remote:
        assert remote.start("c1", False) == {"id": "c1"}
    with remote_that_gets(None, 401) as remote, pytest.raises(SystemExit, match="show c1"):
        remote.start("c1", False)


async def test_an_upload_that_trickles_is_cut_off(monkeypatch):
    async def trickle():
        while True:
            yield await asyncio.sleep(0.01, b"x")

    monkeypatch.setattr(uploads, "_LONGEST_UPLOAD", 0.1)
    with tempfile.TemporaryFile() as file, pytest.raises(TimeoutError):
        await uploads._spool(trickle(), file)


async def test_a_crashed_check_is_logged_without_the_text_of_its_error(tmp_path, caplog, capfd):
    (tmp_path / "pabal.toml").write_text("")
    request = CampaignRequest("sms", "bulk", body="Hello", encoding="private-text")
    job = DryRunJob(load_settings(tmp_path / "pabal.toml", {}), request, {})
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"phone\n01023456789\n")
        async with start_dry_run(file, job) as child:
            with pytest.raises(BadFile, match="ended early"):
                await child.next()
    [record] = caplog.records
    assert record.cause == "LookupError"
    assert "private-text" not in str(vars(record))
    assert capfd.readouterr().err == ""
