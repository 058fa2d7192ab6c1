"""Reports the errors that an operator can fix in one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from pabal.framework.cli.failures import fail


@contextmanager
def exit_on_expected_errors() -> Iterator[None]:
    """Exit with the error's message on bad settings, an outage or a failed process part.

    Any other exception is a bug, and keeps its traceback.
    """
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
