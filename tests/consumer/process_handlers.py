"""Handlers for worker processes, which import this module and so should find little in it."""

import os
import signal
import subprocess
import time
from contextvars import ContextVar
from pathlib import Path

from pabal.consumer import BatchFailure, Produce, Reject, RetryAfter

tenant = ContextVar("tenant", default=None)


class NeedsTwoArguments(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")


def echo(record):
    before = tenant.get()
    tenant.set(record.offset)
    time.sleep(0.002 * (record.offset % 3))
    return Produce("out", record.value, record.key, {"pid": str(os.getpid()), "was": before})


def misbehave(record):
    """Does what the record says on its first attempt, and then reports its note."""
    if record.attempt > 1:
        return Produce("out", f"{record.value.decode()}: {record.note}")
    record.note = "noted"
    match record.value:
        case b"spin":
            sum(range(10**13))  # holds the interpreter's lock
        case b"crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case b"exit":
            os._exit(3)
        case b"reject":
            raise Reject(reason="no thanks")
        case b"later":
            raise RetryAfter(seconds=0.001)
        case b"odd":
            raise NeedsTwoArguments(7, "odd")
    return Produce("out", record.value)


def fail_some(records):
    failed = {each: Reject("odd") for each in records if each.offset % 2}
    raise BatchFailure(failed, [Produce("out", str(len(records)))])


def wait_for_drain(record):
    """Writes the ids of its process and of a child to the file named in the record."""
    if record.key == b"see through":
        record.see_through()
    with subprocess.Popen(["sleep", "60"]) as child:
        with Path(record.value.decode()).open("a") as file:
            file.write(f"{os.getpid()} {child.pid}\n")
        while record.key == b"ignore" or not record.draining:
            time.sleep(0.005)
        while record.key == b"see through" and record.owned:
            time.sleep(0.005)
        time.sleep(0.1)
        child.kill()
    Path(record.value.decode() + ".done").touch()


class Unloadable:
    def __call__(self, record):
        pass

    def __reduce__(self):
        return os._exit, (1,)
