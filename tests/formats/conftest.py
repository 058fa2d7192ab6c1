"""What release 0.1.0 stored must open whole in every later one.

The files in `0.1.0/` were written by 0.1.0's own code, from `values.py`, and are NEVER regenerated
or edited: users have the same bytes. If a test here fails, mend the reader or add a migration.
A release that stores something new adds a folder of its own, made by `installation.py`.
"""

import socket
import sqlite3
from contextlib import closing

import pytest

from pabal.consumer import ParallelConsumer
from pabal.framework import wiring
from pabal.framework.backends import open_backends
from pabal.server.platform import migrate, open_platform
from pabal.settings import load_settings
from tests.formats.values import SAMPLES

SETTINGS = """
data_dir = "."
[providers.solapi]
type = "solapi"
url = "https://127.0.0.1:1"
api_key = "key"
api_secret = "secret"
sender = "0215881234"
pf_id = "channel"
"""


@pytest.fixture
def settings(tmp_path):
    """With a data folder as 0.1.0 left it."""
    for name in ("log", "state", "store"):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.executescript((SAMPLES / f"{name}.sql").read_text("utf-8"))
    (tmp_path / "pabal.toml").write_text(SETTINGS)
    return load_settings(tmp_path / "pabal.toml", {})


@pytest.fixture
async def backends(settings):
    async with open_backends(settings) as opened:
        await migrate(settings, opened)
        yield opened


@pytest.fixture
async def stages(settings, monkeypatch):
    """By topic, the group that a process reads it in, and its decoder. No stage is run."""
    found = {}

    class Noted(ParallelConsumer):
        def __init__(self, group, **options):
            super().__init__(group, **options)
            found.update(dict.fromkeys(options["topics"], (group.name, options["decode"])))

    monkeypatch.setattr(wiring, "ParallelConsumer", Noted)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with open_platform(settings, listener):
            return found
