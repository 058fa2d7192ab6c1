"""A queue in which tenants take turns: weighted round robin. No I/O."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from typing import Generic, TypeVar

from pabal.domain.tenants import ShareOf

Item = TypeVar("Item")


class FairQueue(Generic[Item]):
    """Each tenant's items leave in order, as many in a turn as its share. No item may be None."""

    def __init__(self, share_of: ShareOf) -> None:
        self._share_of = share_of
        self._by_tenant: OrderedDict[str, deque[Item]] = OrderedDict()
        self._served = 0  # items that the first tenant has had in this turn
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        """Yield every tenant's first item, then every tenant's second, and so on."""
        items = chain.from_iterable(zip_longest(*self._by_tenant.values()))
        return (item for item in items if item is not None)

    def append(self, tenant: str, item: Item) -> None:
        if (items := self._by_tenant.get(tenant)) is None:
            items = self._by_tenant[tenant] = deque()
        items.append(item)
        self._length += 1

    def peek(self) -> Item:
        """Return the item whose turn it is."""
        return next(iter(self._by_tenant.values()))[0]

    def pop(self, *, served: bool = True) -> None:
        """Remove the item that `peek` returns. Unless it was served, its tenant keeps the turn."""
        tenant, items = next(iter(self._by_tenant.items()))
        items.popleft()
        self._length -= 1
        self._served += served
        if not items:
            del self._by_tenant[tenant]
            self._served = 0
        elif self._served >= self._share_of(tenant):
            self._by_tenant.move_to_end(tenant)
            self._served = 0

    def remove_if(self, is_gone: Callable[[Item], bool]) -> None:
        """Remove items wherever they stand, without changing the order of turns."""
        for place, (tenant, items) in enumerate(list(self._by_tenant.items())):
            if kept := deque(item for item in items if not is_gone(item)):
                self._by_tenant[tenant] = kept
            else:
                del self._by_tenant[tenant]
                self._served = self._served if place else 0
            self._length -= len(items) - len(kept)
