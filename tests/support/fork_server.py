"""Starts `pabal serve` by forking a process that has already imported it.

Imports are most of a start, and the suite has hundreds. Tests of the command itself, the chaos
tests and the benchmarks start a new interpreter instead.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_PRELOADED = "pabal.cli", "pabal.cli.logs", "pabal.server.process", "pabal.server.workers"
_PRELOADED += "pydantic.fields", "pydantic.type_adapter"  # Typer loads these to parse arguments.


def _environment():
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class ForkServer:
    """Starts when first used. Closing it, or this process's death, kills all that it started."""

    COMMAND = [sys.executable, "-m", "pabal"]
    """The command that `start` stands in for."""

    def __init__(self):
        self._environment = _environment()
        self._process = None
        self._lock = threading.Lock()

    def has_current_environment(self):
        """Whether no test has changed a variable, which Python or an import may read."""
        return self._environment == _environment()

    def start(self, arguments, log_file):
        """Run `pabal` with these arguments, appending its output to the file."""
        return ForkedProcess(self, self.call("start", arguments, log_file, Path.cwd()))

    def call(self, *request):
        with self._lock:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())

    def close(self):
        if self._process:
            self._process.communicate()


class ForkedProcess:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, server, pid):
        self._server = server
        self.pid = pid
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.call("poll", self.pid)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _serve():
    """Answer requests until the input ends. Returns only in a child, with its start request."""
    running = set()
    try:
        for line in sys.stdin:
            match json.loads(line):
                case ["start", *request]:
                    if not (answer := os.fork()):
                        running.clear()
                        return request
                    running.add(answer)
                case ["poll", pid]:
                    ended, status = os.waitpid(pid, os.WNOHANG)
                    answer = os.waitstatus_to_exitcode(status) if ended else None
                    running.discard(ended)
            print(json.dumps(answer), flush=True)
        sys.exit()
    finally:
        for pid in running:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _become_pabal(arguments, log_file, folder):
    os.chdir(folder)
    with Path(os.devnull).open() as nothing, Path(log_file).open("ab") as log:
        for file, descriptor in (nothing, 0), (log, 1), (log, 2):
            os.dup2(file.fileno(), descriptor)
    sys.argv[1:] = arguments
    import_module("pabal.cli").main()


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 100)
    for module in _PRELOADED:
        import_module(module)
    gc.freeze()
    _become_pabal(*_serve())
