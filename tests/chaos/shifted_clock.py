"""Runs `pabal` with a wall clock that another process can set: `python THIS FILE ARGUMENT...`.

FILE holds the seconds to add, as one double. Only Python's `time.time` and `time.time_ns` move.
"""

import mmap
import sys
import time
from importlib import import_module
from pathlib import Path


def shift_in(path):
    """The seconds as a list of one, which every process that maps the file shares."""
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("d")


if __name__ == "__main__":
    shift, true_time, true_ns = shift_in(Path(sys.argv.pop(1))), time.time, time.time_ns
    time.time = lambda: true_time() + shift[0]
    time.time_ns = lambda: true_ns() + round(shift[0] * 1e9)
    import_module("pabal.cli").main()
