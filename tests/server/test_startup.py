import asyncio
import socket

import httpx
import pytest

from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.server import startup as waiting
from pabal.settings import Settings

CLUSTER = Settings(kafka={"bootstrap.servers": "127.0.0.1:1"})


class Start:
    def __init__(self, error):
        self.error = error

    async def __call__(self):
        if self.error:
            raise self.error
        return "started"


@pytest.fixture
def listener(monkeypatch):
    monkeypatch.setattr(waiting, "_PAUSE", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as bound:
        yield bound


@pytest.mark.parametrize("outcome", ["started", None], ids=["back", "told to stop"])
async def test_a_process_answers_while_it_waits_for_a_back_end(listener, outcome):
    start, stop = Start(StateUnavailable("Redis did not answer in 2 s")), asyncio.Event()
    starting = asyncio.create_task(waiting.when_ready(start, CLUSTER, listener, stop))
    address = listener.getsockname()
    url = f"http://127.0.0.1:{address[1]}"
    async with httpx.AsyncClient(base_url=url, timeout=30, trust_env=False) as http:
        assert (await http.get("/healthz")).status_code == 200
        for answer in await http.get("/readyz"), await http.post("/v1/messages"):
            assert (answer.status_code, answer.json()["code"]) == (503, "starting")
    if outcome:
        start.error = None
    else:
        stop.set()
    assert await starting == outcome
    socket.create_connection(address).close()


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (CLUSTER, StateUnavailable("Redis: invalid username-password pair or user is disabled.")),
        (CLUSTER, StoreUnavailable('the database failed: FATAL:  database "x" does not exist')),
        (Settings(), StoreUnavailable("the database failed: file is not a database")),
    ],
)
async def test_what_waiting_cannot_mend_stops_the_start(listener, settings, error):
    with pytest.raises(type(error)):
        await waiting.when_ready(Start(error), settings, listener, asyncio.Event())


@pytest.mark.parametrize("host", ["authorization-db", "authentication.internal", "passwords:6379"])
def test_a_hosts_name_is_no_sign_of_wrong_settings(host):
    assert not waiting._WRONG_SETTINGS.search(f"Error 111 connecting to {host}. Refused.")
