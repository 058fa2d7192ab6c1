"""Asks a running `pabal serve` to reload, and reads what it logs."""

import signal

from tests.support.waiting import until


def logged(site, event):
    return [line for line in site.logs() if line["event"].startswith(event)]


async def hang_up(site, until_logged, times=1):
    before = len(logged(site, until_logged))
    site.process.send_signal(signal.SIGHUP)
    await until(lambda: len(logged(site, until_logged)) >= before + times)
    return logged(site, until_logged)[before:]
