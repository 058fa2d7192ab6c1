"""Ends a command with a one-line error message."""

import sys
from typing import NoReturn


def fail(message: str) -> NoReturn:
    """Print the message on standard error and exit with status 1."""
    sys.exit(f"pabal: {message}")
