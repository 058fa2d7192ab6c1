"""A log in one SQLite file, for one process."""

from pabal.log.embedded.log import EmbeddedLog
from pabal.log.embedded.reader import LogInUse

__all__ = ["EmbeddedLog", "LogInUse"]
