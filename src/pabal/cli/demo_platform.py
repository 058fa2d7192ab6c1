"""Runs the demo: the real platform and provider adapters, with simulators as the vendors."""

import asyncio
import json
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import typer

from pabal.cli.demo_api import DemoRoutes
from pabal.cli.demo_data import SETTINGS, approve_alimtalk, load_data, make_users
from pabal.cli.demo_traffic import trickle
from pabal.framework.backends import open_database
from pabal.framework.cli.output import print_timeline
from pabal.framework.cli.remote import Remote
from pabal.keys.rules import Limits
from pabal.keys.store import KeyStore
from pabal.server.platform import listen, open_platform
from pabal.server.process import stop_on_signals
from pabal.settings import BadSettings, Settings, load_settings
from pabal.simulator import Simulators, faults
from pabal.simulator.simulators import as_toml

_USER = "u-17"
_PUSH = {"channel": "push", "title": "Order update", "body": "Your rider is on the way"}
_BUSY_TOKEN = "token-of-a-phone-in-a-busy-minute"
_REFUSED_NUMBER = "+821020000001"
_DEAD_TOKEN = secrets.token_hex(32)
_CODE = {"channel": "sms", "body": "[Pabal] 인증번호는 481516입니다."}
_TOUR = {
    "A user with an Android phone, an iPhone and a browser": _PUSH | {"to": [{"user": _USER}]},
    "FCM fails once, and the push is retried": _PUSH | {"to": [{"fcm": _BUSY_TOKEN}]},
    "The app was uninstalled": _PUSH | {"to": [{"apns": _DEAD_TOKEN}]},
    "A user with no device gets a text instead": (
        _PUSH | {"to": [{"user": "u-18"}], "fallback": ["sms"]}
    ),
    "The main SMS vendor is failing, so a login code fails over": (
        _CODE | {"to": [{"phone": _REFUSED_NUMBER}]}
    ),
}
_TRAFFIC_LIMITS = Limits(all_apps=True, budget=5_000_000)


class RunningDemo(NamedTuple):
    """A demo that is serving. `key` is an admin's, and `traffic_key` the background traffic's."""

    url: str
    key: str
    traffic_key: str
    vendors: Simulators


async def run_demo(address: str | None) -> None:
    """Start the simulators and the platform, send example messages, and serve until Ctrl-C."""
    stop = stop_on_signals()
    async with open_demo(address, stop) as demo:
        await asyncio.to_thread(_tour, demo.url, demo.key)
        await _trickle_until(stop, demo.url, demo.traffic_key)


@asynccontextmanager
async def open_demo(address: str | None, stop: asyncio.Event) -> AsyncIterator[RunningDemo]:
    """Serve the platform and its made-up data while entered. It sets `stop` if a part dies."""
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pabal-demo-")))
        vendors = await stack.enter_async_context(Simulators(scratch / "simulators", keep=10_000))
        _inject_faults(vendors)
        approve_alimtalk(vendors)
        users = make_users(vendors)
        settings, listener = _listening(_write_config(scratch, vendors), address)
        stack.enter_context(listener)
        url = f"http://{settings.listen.rpartition(':')[0]}:{listener.getsockname()[1]}"
        platform = await stack.enter_async_context(
            open_platform(settings, listener, extra_routes=[partial(DemoRoutes, vendors, users)])
        )
        async with open_database(settings) as database:
            keys = KeyStore(database)
            _, key = await keys.create("demo", ["admin"])
            _, traffic_key = await keys.create("simulated-traffic", ["send"], _TRAFFIC_LIMITS)
        close = asyncio.Event()
        serving = asyncio.create_task(platform.run(close))
        serving.add_done_callback(lambda _: stop.set())
        try:
            with closing(Remote(url, key)) as remote:
                await asyncio.to_thread(load_data, remote, users)
            yield RunningDemo(url, key, traffic_key, vendors)
        finally:
            close.set()
            await serving


def _write_config(folder: Path, vendors: Simulators) -> Path:
    providers = vendors.providers("android", "ios", "solapi", "nhn", "mail", "web")
    providers["solapi"]["weight"], providers["nhn"]["weight"] = 1_000_000, 1
    config = folder / "pabal.toml"
    config.write_text(as_toml(providers) + SETTINGS, encoding="utf-8")
    return config


async def _trickle_until(stop: asyncio.Event, url: str, key: str) -> None:
    stop_traffic = Event()
    with closing(Remote(url, key)) as remote:
        sending = asyncio.create_task(asyncio.to_thread(trickle, remote, stop_traffic))
        try:
            await stop.wait()
        finally:
            stop_traffic.set()
            await sending


def _inject_faults(vendors: Simulators) -> None:
    for vendor in vendors.vendors.values():
        vendor.inject(faults.Latency(0.03, jitter=0.03))
    vendors.fcm.inject(faults.Answer(503, "UNAVAILABLE", tokens={_BUSY_TOKEN}, count=1))
    vendors.solapi.inject(faults.Refuse("1024", tokens={_REFUSED_NUMBER}))
    vendors.apns.inject(faults.DeadTokens({_DEAD_TOKEN}))


def _listening(config: Path, address: str | None) -> tuple[Settings, socket.socket]:
    """Load the settings and open the socket. If the default port is in use, take a free one."""
    # The real environment is left out, since it may point at real back ends or vendors.
    settings = load_settings(config, {"PABAL_LISTEN": address} if address else {})
    try:
        return settings, listen(settings)
    except BadSettings:
        if address:
            raise
        return _listening(config, "127.0.0.1:0")


def _tour(url: str, key: str) -> None:
    """Send the example messages, and print their timelines and how to go on from there."""
    typer.secho("Pabal is running against simulated vendors.", bold=True)
    with closing(Remote(url, key)) as remote:
        requests = list(_TOUR.values())
        ids = remote.call("POST", "/v1/messages/batch", {"messages": requests})["ids"]
        for caption, message_id in zip(_TOUR, ids, strict=True):
            typer.secho(f"\n{caption}", bold=True)
            print_timeline(remote.timeline(message_id, wait=30))
        remote.call("PUT", "/v1/routes/sms", {"weights": {"solapi": 70, "nhn": 30}})

    typer.secho("\nWatch it in the console, with a trickle of simulated traffic:", bold=True)
    typer.echo(f"{url}/console/#/overview?range=5m\nSign in with the key {key}")
    typer.echo("Its Demo page sends examples, breaks vendors and shows the simulated phones.")
    typer.secho("\nSend one yourself:", bold=True)
    typer.echo(
        f"curl {url}/v1/messages -H 'Authorization: Bearer {key}'"
        f" -H 'Content-Type: application/json' -d '{json.dumps(requests[0])}'"
    )
    typer.secho("\nOr from the command line:", bold=True)
    typer.echo(f"export PABAL_URL={url} PABAL_KEY={key}")
    typer.echo(f"pabal send --user {_USER} --body Hello --wait 5")
    typer.echo(
        f"\nThe API is described at {url}/openapi.json. Ctrl-C stops it and deletes its data."
    )
