"""Failures that a person can mend end in one sentence, not a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


def fail(message: str) -> NoReturn:
    sys.exit(f"pabal: {message}")


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Imported only now, so that a command that succeeds does not pay for them.
        from pabal.infra.sql.backend import StoreUnavailable
        from pabal.infra.state.interface import StateUnavailable
        from pabal.log import LogBroken, LogUnavailable
        from pabal.log.embedded import LogInUse
        from pabal.server.platform import PartDied
        from pabal.settings import BadSettings

        outages = LogBroken, LogUnavailable, StateUnavailable, StoreUnavailable
        if isinstance(error, (BadSettings, LogInUse, PartDied, OSError, *outages)):
            fail(str(error))
        raise
