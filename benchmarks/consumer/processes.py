"""Installing the peers, starting each consumer's process, and reading its counts."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.java import classpath

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "consumer-peers"
PATIENCE = 60
INSTALL_TIME = 900


class Window(NamedTuple):
    """Measure for `seconds`, from `lead_in` after the first record, but not past `last_record`."""

    lead_in: float
    seconds: float
    last_record: int


class Sample(NamedTuple):
    time: float
    handled: float
    cpu: float


class Figures(NamedTuple):
    per_second: float
    per_cpu_second: float
    megabytes: float
    broker_cpu: float  # microseconds a record


def install_python_peers():
    """The interpreter of an environment that has them."""
    python, wanted = CACHE / "venv" / "bin" / "python", HERE / "requirements.txt"
    installed = CACHE / "venv" / wanted.name
    if not (python.exists() and installed.exists() and installed.read_text() == wanted.read_text()):
        _run(_recent_python(), "-m", "venv", "--clear", CACHE / "venv")
        _run(python, "-m", "pip", "install", "--quiet", "--requirement", wanted)
        shutil.copy(wanted, installed)
    return python


def install_java_peer():
    """The command that starts it."""
    jars = classpath(HERE / "pom.xml")
    _run("javac", "-proc:none", "-cp", jars, "-d", CACHE / "classes", HERE / "Consume.java")
    options = ["-Xmx1g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"]
    return ["java", *options, "-cp", f"{jars}{os.pathsep}{CACHE / 'classes'}", "Consume"]


@contextmanager
def started(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(python, job, window):
    argument = json.dumps({**job, "group": uuid.uuid4().hex})
    with started([python, HERE / "consumers.py", argument]) as process:
        return _measure(process, window, job["broker_pid"])


def run_java(jvm, job, window):
    work = round(job["delay"] * 1000), job["concurrency"], job["buffer"], job["commit_ms"]
    words = job["broker"], job["topic"], uuid.uuid4().hex, *work
    jvm.stdin.write(f"{' '.join(map(str, words))}\n".encode())
    figures = _measure(jvm, window, job["broker_pid"])
    jvm.stdin.write(b"stop\n")
    deadline = time.monotonic() + PATIENCE
    while _read_line(jvm, deadline) != b"stopped\n":
        pass
    return figures


def _measure(process, window, broker_pid):
    """The window ends short of the topic's end, so that it pays for as much as it handles."""
    deadline = time.monotonic() + window.lead_in + window.seconds + PATIENCE

    def sample_when(condition):
        while not condition(sample := Sample(*map(float, _read_line(process, deadline).split()))):
            pass
        return sample

    begun = sample_when(lambda now: now.handled)
    first = sample_when(
        lambda now: now.time >= begun.time + window.lead_in or now.handled >= window.last_record / 4
    )
    broker_before = _cpu_seconds(broker_pid)
    last = sample_when(
        lambda now: (
            now.handled > first.handled
            and (now.time >= first.time + window.seconds or now.handled >= window.last_record)
        )
    )
    records = last.handled - first.handled
    broker_cpu = (_cpu_seconds(broker_pid) - broker_before) / records * 1e6
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    cpu = max(last.cpu - first.cpu, 0.001)
    return Figures(records / (last.time - first.time), records / cpu, int(peak) / 1024, broker_cpu)


def _cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _read_line(process, deadline):
    left = deadline - time.monotonic()
    if left <= 0 or not select.select([process.stdout], [], [], left)[0]:
        raise TimeoutError(f"a consumer made no progress: {process.args[-1]}")
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"a consumer died: {process.args[-1]}")
    return line


def _recent_python():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    on_path = filter(None, (shutil.which(f"python3.{minor}") for minor in range(12, 20)))
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    for python in (sys.executable, *on_path, *sorted(pyenv.glob("versions/3.1*/bin/python"))):
        if not subprocess.run([python, "-c", check], capture_output=True, check=False).returncode:
            return python
    raise RuntimeError("there is no Python 3.12 or later on PATH or in pyenv")


def _run(*command):
    subprocess.run(command, check=True, timeout=INSTALL_TIME)
