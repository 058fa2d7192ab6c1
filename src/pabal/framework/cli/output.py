"""Prints tables and message timelines for people to read."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import typer


def print_table(headings: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Print rows in aligned columns, as plain text that is never wrapped or shortened."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    # Wide, so that no id is ever cut short.
    Console(width=10_000).print(table)


def print_records(columns: list[str], records: Iterable[dict[str, Any]]) -> None:
    """Print a table with a row for each API object, and a column for each named field."""
    headings = [name.replace("_", " ") for name in columns]
    print_table(headings, [[record[name] for name in columns] for record in records])


def print_timeline(message: dict[str, Any]) -> None:
    """Print a message's status, with its deliveries, attempts and receipts."""
    [(kind, to)] = message["to"].items()
    typer.echo(f"{message['id']}  {_styled_status(message)}")
    typer.echo(f"  {message['accepted_at']}  accepted: {message['channel']} to {kind} {to}")
    for skipped in message["skipped_fallbacks"]:
        typer.echo("  fallback to {channel} skipped: {field}: {detail}".format_map(skipped))
    for hold in message.get("holds", []):
        typer.echo("  {placed_at}  hold {id} by {placed_by}: {state}".format_map(hold))
    if cancellation := message.get("cancellation"):
        typer.echo("  {at}  cancellation by {by}: {state}".format_map(cancellation))
    for delivery in message["deliveries"]:
        typer.echo(f"  {delivery['channel']} to {delivery['address']}: {_styled_status(delivery)}")
        for attempt in delivery["attempts"]:
            answer = _words(attempt["outcome"], attempt["code"])
            took = f"in {attempt['duration_ms']} ms"
            typer.echo(f"    {attempt['at']}  {attempt['provider']}: {answer} {took}")
        if receipt := delivery["receipt"]:
            answer = _words(receipt["code"], receipt["carrier"])
            typer.echo(f"    {receipt['at']}  {delivery['provider']}: receipt {answer}")
    for overdue in message.get("overdue_receipts", []):
        typer.echo("  {since}  the receipt from {provider} is overdue".format_map(overdue))
    for each in message.get("code_meanings", []):
        typer.echo(f"  {each['provider']} {each['code']}: {each['meaning'].replace('_', ' ')}")


def format_amount(amount: float) -> str:
    """Return an amount of money with separators, and only the decimals that it needs."""
    return f"{Decimal(str(amount)).normalize():,f}"


def _words(*words: str | None) -> str:
    return " ".join(filter(None, words))


def _styled_status(subject: dict[str, Any]) -> str:
    status = subject["status"]
    colour = "yellow" if not subject["final"] else "red" if subject["reason"] else "green"
    reason = f" ({subject['reason']})" if subject["reason"] else ""
    return typer.style(status, fg=colour, bold=True) + reason


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(value)
