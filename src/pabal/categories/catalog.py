"""Keeps a process's copy of the categories up to date."""

from collections.abc import Mapping

from pabal.categories.rules import CategoryDefinition
from pabal.categories.store import CategoryStore, Revision
from pabal.domain.messages import InvalidField
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.infra.batching import Batcher

_SPACING = 0.02


class CategoryCatalog:
    """Polls the database for categories. Get it with `wiring.shared(CategoryCatalog)`.

    It keeps the last known categories while the database is unavailable.
    """

    def __init__(self, wiring: Wiring) -> None:
        self._store = CategoryStore(wiring.backends.database)
        self._revision: Revision = ()
        self._by_app: dict[str, dict[str, CategoryDefinition]] = {}
        self._reads: Batcher[None, None] = Batcher(self._read, _SPACING)
        wiring.stack.push_async_callback(self._reads.close)
        wiring.repeat("categories", REFRESH_INTERVAL, self.refresh)

    async def refresh(self) -> None:
        """Read the categories now. Concurrent calls share one query."""
        await self._reads.submit(None)

    async def current(self, app: str) -> Mapping[str, CategoryDefinition]:
        """Return an app's categories by name, as the database has them now."""
        await self.refresh()
        return self._by_app.get(app, {})

    async def find(self, app: str, name: str) -> CategoryDefinition | None:
        """Return a category, or None if it does not exist.

        Only a name that is not known is looked up, since another process may have just added it.
        That can raise `StoreUnavailable`.
        """
        return self._by_app.get(app, {}).get(name) or (await self.current(app)).get(name)

    async def require(self, app: str, name: str) -> None:
        """Raise `InvalidField` unless the app has this category."""
        if await self.find(app, name) is None:
            raise unknown_category("category", app, name)

    async def _read(self, _: list[None]) -> None:
        if changed := await self._store.read_if_changed(self._revision):
            self._revision, found = changed
            self._by_app = {}
            for category in found:
                self._by_app.setdefault(category.app, {})[category.name] = category


def unknown_category(field: str, app: str, name: str) -> InvalidField:
    return InvalidField(field, f"the app `{app}` has no category `{name}`", "unknown_category")
