"""The commands of `python -m pabal.consumer`, which operate a group from outside."""


class CommandRefused(Exception):
    """The command cannot do what was asked. The message says why."""
