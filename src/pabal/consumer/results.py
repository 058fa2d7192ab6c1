"""What a handler may return."""

from collections.abc import Iterator, Sequence

from pabal.log import Produce


def as_produce(result: object) -> list[Produce]:
    """Return the `Produce` values in a handler's result. Any other result is ignored."""
    if isinstance(result, Produce):
        return [result]
    # Naming `list` first spares the usual case the slow check against an abstract class.
    if not isinstance(result, (list, Sequence, Iterator)) or isinstance(result, (str, bytes)):
        return []
    records, others = [], []
    for item in result:
        if isinstance(item, Produce):
            records.append(item)
        elif item is not None:
            others.append(item)
    if others and (records or any(map(as_produce, others))):
        raise TypeError("a handler must return one Produce or a flat list of nothing else")
    return records
