"""An embedded installation whose clock is set to 2100, so that nothing it stores expires.

`python -m tests.formats.installation` fills one through the API, and saves it as this release's
sample: a backup of it, and the answers that every later release must give from them.
"""

import asyncio
import json
import struct
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

from pabal.backup.snapshot import back_up
from tests.chaos import shifted_clock
from tests.formats.values import NOW
from tests.support.site import apns_token, open_site, push

USERS = [f"고객-{number}" for number in range(20)]
"""Enough for a shared record, and for history's columns."""
SIGNED_OUT = "token-of-a-device-that-was-signed-out"


@asynccontextmanager
async def open_installation(folder, now):
    """Yield a site that is not yet started. Its files are those in `folder / "data"`, if any."""
    clock = folder / "clock"
    clock.write_bytes(struct.pack("d", now - time.time()))
    async with open_site(folder, 'data_dir = "data"\n', start=False) as site:
        site.command = [sys.executable, "-P", shifted_clock.__file__, clock]
        yield site


def _to_inboxes(users, **fields):
    request = {"channel": "inbox", "lane": "bulk", "template": "review", "ttl": 86_400}
    return request | {"to": [{"user": user} for user in users], "variables": {"stars": 5}} | fields


async def _set_up(site):
    key = {"name": "staging", "test": True, "apps": ["default"]}
    secret = (await site.call("POST", "keys", key))["secret"]
    await site.call("PUT", "budgets/staging", {"amount": 5000})
    await site.call("PUT", "callers/staging/share", {"share": 4})
    limited = {"optional": True, "limit": {"count": 1, "per": 86_400}}
    await site.call("PUT", "categories/reviews", limited)
    await site.call("PUT", "categories/likes", {"digest": {"window": 300}})
    korean = {"ko": {"body": "별 {{ stars }}개"}}
    template = {"syntax": "liquid", "body": "{{ stars }} stars", "locales": korean}
    await site.call("PUT", "templates/review", template)
    await site.call("POST", "suppressions", {"email": "gone@example.com"})
    profile = {"locale": "ko", "attributes": {"city": "서울", "age": 31, "vip": True}}
    users = [{"user": user, "devices": [{"apns": apns_token()}]} | profile for user in USERS]
    assert (await site.call("POST", "users/import", {"items": users}))["rejected"] == []
    await site.call("PUT", "consents", {"to": {"user": USERS[0]}, "channel": "push", "ads": False})
    await site.register("seller", fcm=SIGNED_OUT)
    await site.call("DELETE", "users/seller/devices", {"fcm": SIGNED_OUT})
    choices = {"categories": {"reviews": {"push": False}}}
    await site.call("PUT", "users/picky/preferences", choices)
    return {"Authorization": f"Bearer {secret}"}


async def _fill(site):
    """Return the sample's description: its answers, and its messages that are not yet sent."""
    await site.start()
    staging = await _set_up(site)
    ended = await site.send(_to_inboxes(USERS, category="reviews", reference="sale"))
    ended += await site.send(push({"apns": apns_token()}), **staging)
    for message_id in ended:
        await site.timeline(message_id)
    await site.call("POST", f"users/{USERS[0]}/inbox/read", {"all": True})
    paths = [
        *(f"messages/{message_id}" for message_id in ended[-2:]),
        *("messages?reference=sale", f"users/{USERS[0]}/inbox", "users/picky/preferences"),
        *("users", f"users/{USERS[0]}/devices", "consents/feed", "categories", "templates/review"),
        *("suppressions", "usage"),
    ]
    answers = {path: await site.call("GET", path) for path in paths}
    assert await site.stop() == 0

    await site.start("--roles", "api")
    to_tokens = push({}, lane="bulk", ttl=86_400) | {"to": [{"apns": apns_token()} for _ in USERS]}
    waiting = await site.send(_to_inboxes(USERS[1:])) + await site.send(to_tokens, **staging)
    assert await site.stop() == 0
    return {"answers": answers, "waiting": waiting}


async def _save(scratch, folder):
    async with open_installation(scratch, NOW) as site:
        description = await _fill(site)
    folder.mkdir()
    text = json.dumps(description, ensure_ascii=False, separators=(",", ":"))
    (folder / "sample.json").write_text(f"{text}\n", "utf-8")
    back_up(scratch / "data", scratch / "backup")
    with ZipFile(folder / "backup.zip", "x", ZIP_LZMA) as archive:
        for file in sorted((scratch / "backup").iterdir()):
            archive.write(file, file.name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(_save(Path(scratch), Path(__file__).with_name(version("pabal"))))
