"""The simulators as a process of their own."""

import asyncio
import signal
from collections.abc import Callable
from pathlib import Path

from pabal.simulator.control import control_api
from pabal.simulator.faults import Latency
from pabal.simulator.simulators import Simulators


async def serve_until_signalled(
    folder: Path, port: int, *, latency: float, seed: int, keep: int, say: Callable[[str], None]
) -> None:
    """Run the simulators and their control API until SIGINT or SIGTERM.

    The control API takes `port` and the vendors the next ones; with 0, any that are free.
    """
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    simulators = Simulators(folder, port + 1 if port else 0, seed=seed, keep=keep)
    for simulator in simulators.vendors.values():
        simulator.inject(Latency(latency))
    async with control_api(simulators.served, port) as url, simulators:
        receivers = f"{simulators.receiver_toml()}\n{simulators.pagerduty_toml()}"
        tables = f"{simulators.providers_toml(*Simulators.ALL)}\n{receivers}"
        tables_file = folder / "providers.toml"
        tables_file.write_text(tables, encoding="utf-8")
        say(
            f"# Paste these into pabal.toml. They are also in {tables_file}.\n\n"
            f"{tables}\n"
            f"# What arrived:  curl '{url}/fcm/received?last=10'\n"
            f"""# A fault:       curl {url}/fcm/faults -d '{{"fault": "hang", "share": 0.1}}'\n"""
            f"# Heal:          curl -X DELETE {url}/fcm/faults\n"
            f"# Ctrl-C stops the simulators. Control API: {url}"
        )
        await stopping.wait()
