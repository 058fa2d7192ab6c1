"""The vendor simulators in a child process, so that they outlive whatever a test kills."""

import re
import sys
import tomllib
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from msgspec import json

from pabal.simulator import Counts, Received, Simulators
from pabal.simulator.opsgenie import Alert
from pabal.simulator.simulators import as_toml
from tests.support.services.server import Server

COMMAND = [sys.executable, "-m", "pabal", "simulator"]
_READY = re.compile(r"Control API: http://(\S+)\n")


class SimulatorProcess(Server):
    """Every call blocks, and may come from any thread. With no `vendor`, it covers them all."""

    def is_ready(self):
        ready = _READY.search(self.log.read_text())
        if ready:
            self.address = ready[1]
        return bool(ready)

    def stop(self, number):
        """Sends a signal, and gives the exit status."""
        self._process.send_signal(number)
        return self._process.wait(60)

    def providers_toml(self, *names):
        return as_toml(self.providers(*names))

    def providers(self, *names):
        """These tables, out of `Simulators.ALL`; by default, the two for push."""
        tables = self._tables()["providers"]
        return {name: tables[name] for name in names or Simulators.DEFAULT}

    def receiver_toml(self):
        table = self._tables()["alerts"]["receivers"]["opsgenie"]
        return as_toml({"opsgenie": table}, under="alerts.receivers")

    def alerts(self):
        """All that the Opsgenie simulator has heard of."""
        return json.decode(self._call("GET", "/opsgenie/alerts"), type=list[Alert])

    def counts(self, vendor):
        return json.decode(self._call("GET", f"/{vendor}"), type=Counts)

    def count(self, vendor=None):
        """How many recipients were received, however they were answered. Cheap enough to poll."""
        return sum(self.counts(name).received for name in self._named(vendor))

    def accepted(self, vendor=None):
        """How many recipients were accepted, repeats included. Cheap enough to poll."""
        return sum(self.counts(name).accepted for name in self._named(vendor))

    def received(self, vendor=None):
        """The whole record, oldest first."""
        pushes = []
        for name in self._named(vendor):
            pushes += json.decode(self._call("GET", f"/{name}/received"), type=list[Received])
            if self.counts(name).forgotten:
                raise RuntimeError(f"The record of {name} overflowed: pass a larger `keep`")
        return sorted(pushes, key=lambda push: push.at)

    def inject(self, fault, vendor=None):
        """Takes a value of `pabal.simulator.faults`."""
        for name in self._named(vendor):
            self._call("POST", f"/{name}/faults", json.encode(fault))

    def heal(self, vendor=None):
        for name in self._named(vendor):
            self._call("DELETE", f"/{name}/faults")

    def _tables(self):
        return tomllib.loads((self.folder / "providers.toml").read_text(encoding="utf-8"))

    def _named(self, vendor):
        if vendor:
            return [vendor]
        return [table["type"] for table in self.providers(*Simulators.ALL).values()]

    def _call(self, method, path, body=None):
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            content = response.read()
        if response.status != 200:
            raise ValueError(f"{method} {path}: {content.decode()}")
        return content


def simulator_process(folder, **options):
    """A context manager. The options are the command's: latency, seed, keep and port."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    options = {"folder": folder, "port": 0, **options}
    flags = [f"--{name}={value}" for name, value in options.items()]
    return SimulatorProcess([*COMMAND, *flags], folder)
