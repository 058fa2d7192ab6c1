"""`pabal offsets`: reads any consumer group's progress from the log, with no server running."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, name_and_value

if TYPE_CHECKING:
    from pabal.consumer.inspection import Inspector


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
    from pabal.consumer.commands import CommandRefused
    from pabal.consumer.commands.offsets import report
    from pabal.log import LogUnavailable

    given = dict(map(name_and_value, properties or []))
    if bootstrap_servers is not None:
        given["bootstrap.servers"] = bootstrap_servers
    try:
        typer.echo(report(_inspector(given, config), group, as_json=as_json))
    except (CommandRefused, LogUnavailable, ValueError) as error:
        fail(str(error))


def _inspector(given: dict[str, Any], config: Path | None) -> "Inspector":
    """Return a reader for the Kafka that the options name, or else for the log in the settings."""
    from pabal.log.embedded.inspection import EmbeddedInspector
    from pabal.log.kafka.group_editor import KafkaGroupEditor

    # Unless it is named, the settings file stays out of it: its password is for its own cluster.
    if given.get("bootstrap.servers") and config is None:
        return KafkaGroupEditor(given)

    from pabal.framework.backends import kafka_properties
    from pabal.settings import load_settings
    from pabal.settings.model import LOG_FILE

    settings = load_settings(config)
    if properties := kafka_properties(settings) | given:
        if not properties.get("bootstrap.servers"):
            fail("no Kafka is named: give --bootstrap-servers HOST:PORT")
        return KafkaGroupEditor(properties)
    if not (path := settings.data_dir / LOG_FILE).exists():
        fail(f"there is no log at {path}; for a group on Kafka, give --bootstrap-servers")
    return EmbeddedInspector(path)
