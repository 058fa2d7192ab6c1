"""Sends the demo's background traffic, so that the console's charts have data."""

import math
import random
import time
from threading import Event
from typing import Any

import typer

from pabal.cli.demo_data import CUSTOMERS
from pabal.framework.cli.remote import Remote
from pabal.infra import metrics

_FIRST_SECONDS = 180
_SECONDS_AFTER_CONSOLE_USE = 30
_TRAFFIC = [  # Messages a second, channel, lane and text.
    (5.0, "push", "realtime", "Your rider is on the way"),
    (2.0, "sms", "realtime", "[Pabal] 인증번호는 271828입니다."),
    (2.5, "push", "bulk", "How was your meal?"),
    (0.5, "email", "bulk", "Here is your receipt."),
    (1.5, "push", "ad", "점심 주문 3,000원 할인"),
]


def trickle(remote: Remote, stop: Event) -> None:
    """Send a few messages a second for the first minutes, and later while a console is open.

    It blocks until `stop` is set.
    """
    try:
        _send_while_watched(remote, stop)
    except SystemExit as refusal:  # Its key was revoked, say. The demo goes on without it.
        typer.echo(f"The simulated traffic has stopped. {refusal}", err=True)


def _send_while_watched(remote: Remote, stop: Event) -> None:
    until, requests = time.monotonic() + _FIRST_SECONDS, 0.0
    while not stop.wait(1):
        now = time.monotonic()
        if requests != (requests := _console_requests()):
            until = max(until, now + _SECONDS_AFTER_CONSOLE_USE)
        if now < until:
            remote.call("POST", "/v1/messages/batch", {"messages": one_second_of_traffic(now)})


def one_second_of_traffic(now: float) -> list[dict[str, Any]]:
    """Return one second's message requests, at rates that slowly rise and fall."""
    messages = []
    for number, (rate, channel, lane, body) in enumerate(_TRAFFIC):
        tide = 1 + 0.4 * math.sin(now / (30 + 9 * number))
        request = {"channel": channel, "lane": lane, "body": body}
        if channel != "sms":
            request["title"] = "Pabal Eats"
        for _ in range(int(rate * tide + random.random())):
            messages.append(request | {"to": [_recipient(channel)]})
    return messages


def _recipient(channel: str) -> dict[str, str]:
    if channel == "sms":
        return {"phone": f"+82103000{random.randrange(10_000):04}"}
    user = random.choice(CUSTOMERS)
    return {"email": f"{user}@example.com"} if channel == "email" else {"user": user}


def _console_requests() -> float:
    [metric] = metrics.CONSOLE_REQUESTS.collect()
    return metric.samples[0].value
