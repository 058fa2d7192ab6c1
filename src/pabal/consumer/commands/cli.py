"""Parses the command line of `python -m pabal.consumer`, and runs the command."""

import argparse
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pabal.consumer.commands import CommandRefused
from pabal.consumer.commands.offsets import report
from pabal.consumer.commands.redrive import Redrive
from pabal.consumer.commands.seek import seek
from pabal.consumer.commands.skip import skip
from pabal.log.interface import LogBroken, LogUnavailable, Partition
from pabal.log.kafka.group_editor import GroupRunning, KafkaGroupEditor

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    parser = _parser()
    given = parser.parse_args(arguments)
    properties = dict(given.properties_file + given.properties)
    if given.bootstrap_servers:
        properties["bootstrap.servers"] = given.bootstrap_servers
    if not properties.get("bootstrap.servers"):
        parser.error("no Kafka is named: give --bootstrap-servers HOST:PORT")
    try:
        print(_run(KafkaGroupEditor(properties), given))
    except (CommandRefused, GroupRunning, LogBroken, LogUnavailable, ValueError) as error:
        print(f"pabal.consumer: {error}", file=sys.stderr)
        return 1
    return 0


def _run(kafka: KafkaGroupEditor, given: argparse.Namespace) -> str:
    if given.command == "offsets":
        return report(kafka, given.group, as_json=given.json)
    dry_run = given.dry_run
    if given.command == "skip":
        where = Partition(given.topic, given.partition), given.offset
        return skip(kafka, given.group, *where, dead_letters=given.dead_letters, dry_run=dry_run)
    if given.command == "seek":
        when = given.group, given.time, given.topics
        return seek(kafka, *when, skip_earlier=given.skip_earlier, dry_run=dry_run)
    return Redrive(kafka, given.topic, given.to, given.limit, dry_run).run()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m pabal.consumer", description="Inspect and repair a Kafka consumer group."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *, writes: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        _add_connection_options(added)
        if writes:
            added.add_argument("--dry-run", action="store_true", help="only say what would be done")
        return added

    offsets = command("offsets", "Show a group's true lag and what blocks it.", writes=False)
    offsets.add_argument("group")
    offsets.add_argument("--json", action="store_true", help="print everything, as JSON")

    skipping = command("skip", "Give up one record. The group must be stopped.")
    skipping.add_argument("group")
    skipping.add_argument("topic")
    skipping.add_argument("partition", type=int)
    skipping.add_argument("offset", type=int, help="such as the blocking one that `offsets` shows")
    skipping.add_argument("--dead-letters", metavar="TOPIC", help="copy the record there first")

    seeking = command("seek", "Replay every record from a time on. The group must be stopped.")
    seeking.add_argument("group")
    seeking.add_argument(
        "time", type=_time, help="2027-01-02T09:00+09:00, an age such as 90m or 2d, earliest or now"
    )
    seeking.add_argument(
        "--topic",
        dest="topics",
        action="append",
        default=[],
        metavar="TOPIC",
        help="only this topic; may be repeated",
    )
    seeking.add_argument(
        "--skip-earlier", action="store_true", help="give up unfinished records before that time"
    )

    redriving = command("redrive", "Send dead letters back to where they came from, each once.")
    redriving.add_argument("topic", help="the dead-letter topic")
    redriving.add_argument("--to", metavar="TOPIC", help="send them to this topic instead")
    redriving.add_argument("--limit", type=_count, metavar="N", help="send no more than so many")
    return parser


def _add_connection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-b", "--bootstrap-servers", metavar="HOST:PORT")
    parser.add_argument(
        "-X",
        dest="properties",
        type=_property,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a librdkafka property; may be repeated",
    )
    parser.add_argument(
        "-F",
        dest="properties_file",
        type=_properties_file,
        default=[],
        metavar="FILE",
        help="a file of NAME=VALUE lines, which keeps a password off the command line",
    )


def _property(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError("a property must be NAME=VALUE")  # It may be a password.
    return name.strip(), value.strip()


def _properties_file(path: str) -> list[tuple[str, str]]:
    try:
        lines = [line.strip() for line in Path(path).read_text().splitlines()]
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{path}: {error.strerror}") from None
    return [_property(line) for line in lines if line and not line.startswith("#")]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _time(text: str) -> datetime:
    now = datetime.now(UTC)
    if named := {"earliest": datetime.fromtimestamp(0, UTC), "now": now}.get(text):
        return named
    if age := re.fullmatch(r"(\d{1,5})([smhd])", text):
        return now - timedelta(**{_UNITS[age[2]]: int(age[1])})
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time or an age such as 2h") from None
    if time.tzinfo is None:
        raise argparse.ArgumentTypeError(f"{text!r} needs a time zone, such as Z or +09:00")
    return time
