"""Full disks and sudden deaths, for tests of the embedded files."""

import resource
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def disk_of(size):
    """The kernel refuses to let any file of this process grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def doomed(program, *arguments):
    """Runs Python source, and sends it SIGKILL at the end. Yields the numbers it has printed.

    The list starts with 300 of them. After the kill it has them all.
    """
    command = [sys.executable, "-c", program, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            printed = [int(process.stdout.readline()) for _ in range(300)]
            yield printed
        finally:
            process.kill()
        printed += map(int, process.stdout)
