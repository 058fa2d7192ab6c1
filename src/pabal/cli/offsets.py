"""`pabal offsets`: reads any consumer group's progress from the log, with no server running."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, name_and_value
from pabal.framework.cli.output import print_table

if TYPE_CHECKING:
    from pabal.consumer.inspection import GroupLag, Inspector, PartitionLag

_RANGES_SHOWN = 3
_UNITS = {"d": 86_400, "h": 3600, "min": 60}


def offsets(
    group: Annotated[str, typer.Argument(help="A consumer group, such as pabal.send.realtime.")],
    bootstrap_servers: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Ask this Kafka, and not that of pabal.toml."),
    ] = None,
    properties: Annotated[
        list[str] | None,
        typer.Option("-X", metavar="NAME=VALUE", help="A librdkafka property. May be repeated."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a group's true lag, offset maps and blocking offsets, without disturbing it."""
    from pabal.consumer.inspection import inspect_group
    from pabal.log import LogUnavailable

    given = dict(map(name_and_value, properties or []))
    if bootstrap_servers is not None:
        given["bootstrap.servers"] = bootstrap_servers
    try:
        lag = inspect_group(_inspector(given, config), group)
    except (LogUnavailable, ValueError) as error:
        fail(str(error))
    if not lag.partitions:
        fail(f"there is no group {group!r}, or it has committed nothing yet")
    if as_json:
        totals = {name: getattr(lag, name) for name in ("naive_lag", "true_lag", "oldest_age")}
        typer.echo(json.dumps(asdict(lag) | totals))
    else:
        _print(lag)


def _inspector(given: dict[str, Any], config: Path | None) -> "Inspector":
    """Return a reader for the Kafka that the options name, or else for the log in the settings."""
    from pabal.log.embedded.inspection import EmbeddedInspector
    from pabal.log.kafka.groups import KafkaInspector

    # Unless it is named, the settings file stays out of it: its password is for its own cluster.
    if given.get("bootstrap.servers") and config is None:
        return KafkaInspector(given)

    from pabal.settings import load_settings
    from pabal.settings.model import LOG_FILE

    settings = load_settings(config)
    if properties := (settings.kafka or {}) | given:
        if not properties.get("bootstrap.servers"):
            fail("no Kafka is named: give --bootstrap-servers HOST:PORT")
        return KafkaInspector(properties)
    if not (path := settings.data_dir / LOG_FILE).exists():
        fail(f"there is no log at {path}; for a group on Kafka, give --bootstrap-servers")
    return EmbeddedInspector(path)


def _print(lag: "GroupLag") -> None:
    headings = ["topic", "partition", "committed", "end", "naive lag", "true lag"]
    total = ["total", None, None, None, lag.naive_lag, lag.true_lag, None, _age(lag.oldest_age)]
    print_table([*headings, "blocking", "age", "done above"], [*map(_row, lag.partitions), total])
    for each in lag.partitions:
        for remark in each.remarks:
            typer.echo(f"{each.topic}[{each.partition}]: {remark}")


def _row(lag: "PartitionLag") -> list[object]:
    counts = lag.committed, lag.end, lag.naive_lag, lag.true_lag, lag.blocking_offset
    cells = [lag.topic, lag.partition, *counts, _age(lag.blocking_age), _format_ranges(lag.done)]
    return ["-" if cell is None else cell for cell in cells]


def _format_ranges(done: tuple[tuple[int, int], ...]) -> str | None:
    """Format the first few ranges of completed offsets, such as `5-9, 12`."""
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
