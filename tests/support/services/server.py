"""A server process that cannot be left behind."""

import os
import shutil
import signal
import subprocess
from abc import ABC, abstractmethod
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.waiting import until_sync

_START_TIMEOUT = 120


class Server(ABC):
    """Runs `command` in `folder`. As a context manager, starts it and kills it."""

    crash_signal = signal.SIGKILL

    def __init__(self, command, folder, **credentials):
        self.folder = folder
        self.log = folder / "output.log"
        self._command = command
        self._credentials = credentials
        self._process = None

    @abstractmethod
    def is_ready(self):
        """Whether the server answers clients."""

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Blocks until the server answers. Does nothing if it is running."""
        if self._process:
            return
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._credentials,
            )
        self._reaper = _reaper_of(self.pid, self.crash_signal)
        try:
            until_sync(self._has_started, _START_TIMEOUT)
        except BaseException as error:
            self.kill()
            error.add_note(self.log.read_text()[-4000:])
            raise

    def kill(self):
        """Ends the server as a crash would, and blocks until it is gone."""
        if self._process:
            self._reaper.communicate(b"\n")
            self._process.wait()
            self._process = None

    def run(self, command):
        """Runs a set-up command to its end, as the server's user."""
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, **self._credentials
        )
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def _has_started(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} exited with {self._process.returncode}")
        return self.is_ready()


def _reaper_of(pid, crash_signal):
    """Signals `pid` on reading a line, or the end of input that this process's death causes."""
    # CONT, because a frozen server acts on no signal but KILL.
    script = f"read _; kill -{crash_signal.value} {pid}; kill -CONT {pid}"
    return subprocess.Popen(
        ["sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def find_program(name):
    """Debian puts some servers in /usr/sbin, which only root has on the PATH."""
    if not (found := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        raise RuntimeError(f"{name} is not installed: `make test-infrastructure` installs it")
    return found


@contextmanager
def scratch_folder(service):
    with TemporaryDirectory(prefix=f"pabal-{service}-") as folder:
        yield Path(folder)
