"""Chooses which of an app's push providers a device token is sent through."""

from collections.abc import Iterable, Sequence


class PushRoutes:
    """The push providers of each app and kind of device. It does no I/O."""

    def __init__(self, providers: Iterable[tuple[str, str, str]]) -> None:
        """Take each provider's app, kind of device and name. The first of a kind is its default."""
        self._names: dict[tuple[str, str], list[str]] = {}
        for app, kind, name in providers:
            self._names.setdefault((app, kind), []).append(name)

    def providers(self, app: str, kind: str) -> Sequence[str]:
        """Return the names of an app's providers for one kind of device, the default first."""
        return self._names.get((app, kind), ())

    def choose(self, app: str, kind: str, named: str | None = None) -> str | None:
        """Return the provider that a token names, or else the default, or None if there is none.

        A name that is no longer in the settings gives the default, as after a rename.
        """
        names = self._names.get((app, kind))
        if names is None:
            return None
        return named if named in names else names[0]
