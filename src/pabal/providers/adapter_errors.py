"""Reports an exception from a provider's adapter, which may be a third party's plug-in."""

import logging
import traceback

logger = logging.getLogger(__name__)


def report_adapter_error(provider: str, error: Exception) -> str:
    """Log where an adapter raised, and return an error code for it.

    The exception's text is left out, since it may quote an address.
    """
    trace = "".join(traceback.format_tb(error.__traceback__))
    code = f"adapter_{type(error).__name__}"
    logger.error("an adapter raised", extra={"provider": provider, "code": code, "trace": trace})
    return code
