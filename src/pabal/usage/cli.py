"""`pabal usage` and `pabal budget`."""

from contextlib import closing
from dataclasses import asdict, astuple
from typing import Annotated

import typer

from pabal.framework.cli.admin import AdminKeyOption, connected
from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, KeyOption, UrlOption
from pabal.framework.cli.output import format_amount, print_table


def usage(
    key: KeyOption,
    month: Annotated[
        str | None, typer.Option(help="As in 2027-01.", show_default="this month")
    ] = None,
    caller: Annotated[str | None, typer.Option(help="Only this caller.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a month's counts and cost by caller, channel and provider, and the budgets."""
    import json

    from pabal.framework.cli.remote import Remote

    with closing(Remote.find(url, key, config)) as remote:
        if as_csv:
            typer.echo(remote.usage_csv(month, caller=caller), nl=False)
            return
        report = remote.usage(month, caller=caller)
    if as_json:
        typer.echo(json.dumps(asdict(report), ensure_ascii=False))
        return
    total = f"{report.count:,} sent, at a cost of {format_amount(report.cost)}"
    typer.echo(f"{report.month} ({report.time_zone}): {total}")
    if report.items:
        headings = list(asdict(report.items[0]))
        print_table(
            headings, [(*astuple(item)[:-1], format_amount(item.cost)) for item in report.items]
        )
    for each in report.budgets:
        spent, ceiling = format_amount(each.spent), format_amount(each.budget)
        typer.echo(f"{each.caller} has spent {spent} of {ceiling}.")


def budget(
    context: typer.Context,
    caller: Annotated[str, typer.Argument(help="The name of the caller's keys.")],
    amount: Annotated[float | None, typer.Argument(help="The most for a calendar month.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Leave it with no budget.")] = False,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
) -> None:
    """Set or remove a caller's monthly budget. Its keys stay the same."""
    if remove == (amount is not None):
        fail("give either AMOUNT or --remove")
    with connected(context) as remote:
        if amount is None:
            remote.delete_budget(caller)
            typer.echo(f"{caller} has no budget.")
        else:
            remote.put_budget(caller, amount)
            typer.echo(f"{caller} may spend {format_amount(amount)} a month.")
