"""`offsets`: shows how far a group has got. `pabal offsets` prints the same report."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from pabal.consumer.commands import CommandRefused
from pabal.consumer.inspection import GroupLag, Inspector, PartitionLag, inspect_group

_RANGES_SHOWN = 3
_UNITS = {"d": 86_400, "h": 3600, "min": 60}


def report(inspector: Inspector, group: str, *, as_json: bool) -> str:
    """Return the group's lag, as a table or as JSON."""
    lag = inspect_group(inspector, group)
    if not lag.partitions:
        raise no_such_group(group)
    if as_json:
        totals = {name: getattr(lag, name) for name in ("naive_lag", "true_lag", "oldest_age")}
        return json.dumps(asdict(lag) | totals)
    remarks = [
        f"{each.topic}[{each.partition}]: {remark}"
        for each in lag.partitions
        for remark in each.remarks
    ]
    return "\n".join([_lag_table(lag), *remarks])


def no_such_group(group: str) -> CommandRefused:
    return CommandRefused(f"there is no group {group!r}, or it has committed nothing yet")


def table(rows: Sequence[Sequence[object]]) -> str:
    """Return rows of equal length as left-aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _lag_table(lag: GroupLag) -> str:
    headings = ["topic", "partition", "committed", "end", "naive lag", "true lag", "blocking"]
    total = ["total", "", "", "", lag.naive_lag, lag.true_lag, "", _age(lag.oldest_age) or "", ""]
    rows: list[list[object]] = [[*headings, "age", "done above"], *map(_row, lag.partitions), total]
    if left_behind := sum(each.left_behind for each in lag.partitions):
        column = ["left behind", *map(_left_behind, lag.partitions), left_behind]
        for row, cell in zip(rows, column, strict=True):
            row.insert(-1, cell)
    return table(rows)


def _row(lag: PartitionLag) -> list[object]:
    counts = lag.committed, lag.end, lag.naive_lag, lag.true_lag, lag.blocking_offset
    cells = [lag.topic, lag.partition, *counts, _age(lag.blocking_age), _first_ranges(lag.done)]
    return ["-" if cell is None else cell for cell in cells]


def _left_behind(lag: PartitionLag) -> str:
    keys = lag.left_behind_keys
    return f"{lag.left_behind} of {keys} key{'s' * (keys > 1)}" if keys else "-"


def _first_ranges(done: tuple[tuple[int, int], ...]) -> str | None:
    shown = ", ".join(
        str(start) if stop - start == 1 else f"{start}-{stop - 1}"
        for start, stop in done[:_RANGES_SHOWN]
    )
    if (more := len(done) - _RANGES_SHOWN) > 0:
        return f"{shown} and {more} more, up to {done[-1][1] - 1}"
    return shown or None


def _age(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
