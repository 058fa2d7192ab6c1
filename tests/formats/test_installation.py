"""What releases since 0.2.0 stored. `installation.py` made the samples, which are never edited."""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest

from pabal.backup.snapshot import unpack
from tests.formats.installation import SIGNED_OUT, USERS, open_installation
from tests.formats.values import NOW
from tests.support.midstream import differences


@pytest.mark.parametrize("release", ["0.2.0"])
async def test_an_installation_answers_as_it_did_and_sends_what_was_waiting(release, tmp_path):
    folder = Path(__file__).with_name(release)
    sample = json.loads((folder / "sample.json").read_bytes())
    with ZipFile(folder / "backup.zip") as archive:
        archive.extractall(tmp_path / "backup")
    (tmp_path / "data").mkdir()
    assert unpack(tmp_path / "backup", tmp_path / "data").release == release

    async with open_installation(tmp_path, NOW + 600) as site:
        await site.start("--roles", "api")
        answers = {path: await site.call("GET", path) for path in sample["answers"]}
        assert differences(sample["answers"], answers) == []
        await site.stop()

        await site.start()
        statuses = [(await site.timeline(each))["status"] for each in sample["waiting"]]
        assert statuses == ["sent"] * (2 * len(USERS) - 1)
        inbox = await site.call("GET", f"users/{USERS[1]}/inbox")
        assert [entry["body"] for entry in inbox["items"]] == ["별 5개"] * 2

        again = {"channel": "inbox", "to": [{"user": USERS[1]}], "body": "Hi", "lane": "bulk"}
        assert (await site.fate(again | {"category": "reviews"}))["reason"] == "recipient_limit"

        devices = [{"fcm": SIGNED_OUT}, {"fcm": "another"}]
        items = [{"user": "seller", "devices": devices}]
        await site.call("POST", "users/import", {"items": items, "as_of": "2099-12-01T00:00:00Z"})
        assert len((await site.call("GET", "users/seller/devices"))["items"]) == 1
