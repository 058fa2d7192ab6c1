"""Tells this process's own lack of file descriptors from a fault of the vendor."""

import errno
import logging
import os
from contextlib import ExitStack
from functools import lru_cache
from time import monotonic

logger = logging.getLogger(__name__)

_NEEDED_TO_CONNECT = 8
"""A name look-up and the CA file need some too, and a failed attempt has just freed its own."""
_SECONDS_BETWEEN_LOGS = 10


def is_out_of_descriptors() -> bool:
    """Return whether too few file descriptors are left to connect, and if so log an error.

    Ask after a failure to connect. Libraries report the lack as whichever step met it: a failed
    look-up, a refused connection or an unreadable CA file.
    """
    try:
        with ExitStack() as opened:
            for _ in range(_NEEDED_TO_CONNECT):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            _log_once_in(monotonic() // _SECONDS_BETWEEN_LOGS)
            return True
    return False


@lru_cache(maxsize=1)
def _log_once_in(_period: float) -> None:
    logger.error("this process is out of file descriptors; raise its hard limit (ulimit -Hn)")
