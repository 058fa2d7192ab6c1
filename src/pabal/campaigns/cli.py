"""`pabal campaign`: sends, follows and controls campaigns through the API."""

import json
import math
import secrets
import sys
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import (
    ConfigOption,
    FallbackOption,
    IdArgument,
    JsonOption,
    KeyOption,
    PairsOption,
    SendAtOption,
    TtlOption,
    UrlOption,
    name_and_value,
)
from pabal.framework.cli.output import format_amount, print_records

if TYPE_CHECKING:
    from pabal.campaigns.cli_remote import CampaignRemote

app = typer.Typer(help="Send to an audience, or to a CSV or xlsx file.", no_args_is_help=True)


@app.command()
def send(
    key: KeyOption,
    channel: Annotated[str, typer.Option(help="push, sms, alimtalk or email.")],
    lane: Annotated[str, typer.Option(help="bulk, or ad for an advertisement.")],
    file: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help="CSV or xlsx.")
    ] = None,
    audience: Annotated[
        str | None, typer.Option(metavar="JSON", help="In place of a file. '{}' is everyone.")
    ] = None,
    body: Annotated[str | None, typer.Option(help="#{column} is filled from each row.")] = None,
    title: str | None = None,
    template: str | None = None,
    category: str | None = None,
    image: Annotated[str | None, typer.Option(metavar="URL")] = None,
    link: Annotated[str | None, typer.Option(metavar="URL")] = None,
    variable: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For empty cells.")
    ] = None,
    data: PairsOption = None,
    fallback: FallbackOption = None,
    app: str = "default",
    ttl: TtlOption = None,
    send_at: SendAtOption = None,
    local_time: Annotated[
        str | None, typer.Option(help="By each user's clock, such as 2027-03-01T12:00.")
    ] = None,
    test_to: Annotated[
        list[str] | None, typer.Option(metavar="USER", help="Send to this user first.")
    ] = None,
    rate: Annotated[float | None, typer.Option(help="Messages a second.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of a workbook with several lists.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="KIND=HEADING", help="Such as phone=Contact.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="If the dry run misreads the file.")] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Send the rest.")] = False,
    send_again: Annotated[
        bool, typer.Option("--send-again", help="Though the same went within a day.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and send nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    wait: Annotated[bool, typer.Option(help="Show its progress until it ends.")] = True,
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat sends once.")] = None,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a file or count an audience, show what would be sent, ask, and send it."""
    if (file is None) == (audience is None):
        fail("give a file or --audience, and not both")
    request = {
        "channel": channel,
        "lane": lane,
        "name": "".join(filter(str.isprintable, file.name if file else "")) or None,
        "audience": None if audience is None else _parsed_audience(audience),
        "local_time": local_time,
        "image": image,
        "link": link,
        "app": app,
        "title": title,
        "body": body,
        "template": template,
        "category": category,
        "variables": dict(map(name_and_value, variable or [])),
        "data": data and dict(map(name_and_value, data)),
        "fallback": fallback or [],
        "ttl": ttl,
        "send_at": send_at,
        "rate": rate,
        "sheet": sheet,
        "columns": dict(map(name_and_value, column or [])),
        "encoding": encoding,
    }
    if not (body or title or template or data):
        fail("give --body or --template")
    with _connect(url, key, config) as remote:
        # A dry run is deleted afterwards, so it must never share a real campaign's key.
        once = idempotency_key if idempotency_key and not dry_run else secrets.token_hex(16)
        campaign = remote.create(request, once)
        try:
            campaign = remote.check(campaign, file)
            if not campaign["started_at"]:
                _review(campaign, skip_bad_rows, as_json, dry_run)
                if test_to:
                    ids = ", ".join(remote.test(campaign["id"], test_to))
                    typer.echo(f"Sent a test, as {ids}.", err=True)
                if dry_run:
                    return
                if not yes:
                    _ask(campaign)
                campaign = remote.start(campaign["id"], skip_bad_rows, send_again)
        finally:
            if not campaign["started_at"]:
                remote.drop_unstarted(campaign)
        typer.echo(f"Campaign {campaign['id']} has started. Ctrl-C does not stop it.", err=True)
        _finish(remote, campaign, wait, as_json)


@app.command("list")
def list_campaigns(
    key: KeyOption,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest campaigns."""
    with _connect(url, key, config) as remote:
        answer = remote.call("GET", "/v1/campaigns")
    if as_json:
        typer.echo(json.dumps(answer, ensure_ascii=False))
        return
    columns = ["id", "name", "state", "caller", "channel", "lane", "queued", "started_at"]
    print_records(columns, answer["items"])


@app.command()
def show(
    campaign: IdArgument,
    key: KeyOption,
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it ends.")] = False,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a campaign's progress."""
    with _connect(url, key, config) as remote:
        _finish(remote, remote.on(campaign, "GET"), wait, as_json)


@app.command()
def export(
    campaign: IdArgument,
    key: KeyOption,
    output: Annotated[typer.FileBinaryWrite, typer.Option("--output", "-o")] = "-",  # type: ignore[assignment]
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Write the outcome of each row, as CSV."""
    with _connect(url, key, config) as remote:
        remote.export(campaign, output)


def _add_action(name: str, purpose: str) -> None:
    @app.command(name, help=purpose)
    def command(
        campaign: IdArgument,
        key: KeyOption,
        url: UrlOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        with _connect(url, key, config) as remote:
            _finish(remote, remote.on(campaign, "POST", f"/{name}"), False, as_json)


_add_action("pause", "Stop a campaign for now, its queued and retrying messages too.")
_add_action("resume", "Go on after a pause.")
_add_action("cancel", "Stop a campaign for good.")


def _connect(url: str | None, key: str, config: Path | None) -> "closing[CampaignRemote]":
    from pabal.campaigns.cli_remote import CampaignRemote

    return closing(cast(CampaignRemote, CampaignRemote.find(url, key, config)))


def _parsed_audience(text: str) -> dict[str, Any]:
    audience = None
    with suppress(ValueError, RecursionError):
        audience = json.loads(text)
    if not isinstance(audience, dict):
        fail("""--audience must be a JSON object, such as '{"attributes": {"city": "Seoul"}}'""")
    return audience


def _review(campaign: dict[str, Any], skip_bad_rows: bool, as_json: bool, dry_run: bool) -> None:
    """Print the dry run, and exit if the campaign could not be started."""
    if as_json and dry_run:
        typer.echo(json.dumps(campaign, ensure_ascii=False))
    if campaign["state"] != "ready":
        fail(campaign["problem"] or f"the campaign is {campaign['state']}")
    report = campaign["report"]
    if not (as_json and dry_run):
        typer.echo("\n".join(_described(report)), err=as_json)
    if not report["recipients"]:
        fail("no row can be sent")
    if report["bad"] and not skip_bad_rows:
        fail("nothing was sent: fix the bad rows, or give --skip-bad-rows")


def _described(report: dict[str, Any]) -> list[str]:
    columns = ", ".join(f"{kind} in {name!r}" for kind, name in report["columns"].items())
    counts = "{rows:,} rows: {recipients:,} recipients, {merged:,} duplicates merged, {bad:,} bad"
    source = f"Read {report['source']}; {columns}." if columns else "Counted the audience."
    lines = [source, counts.format_map(report)]
    lines += ["  row {row}: {reason}".format_map(bad) for bad in report["bad_rows"]]
    if unlisted := report["bad"] - len(report["bad_rows"]):
        lines.append(f"  and {unlisted:,} more")
    if skipped := report["skipped_fallbacks"]:
        lines.append(f"A fallback channel will be skipped for {skipped:,} of the recipients:")
        lines += ["  row {row}: {reason}".format_map(r) for r in report["skipped_fallback_rows"]]
    if forecast := report.get("forecast"):
        lines += _predicted(forecast)
    if report["cost"]:
        lines.append(f"It costs up to {format_amount(report['cost'])}.")
    if fallback_cost := report["fallback_cost"]:
        lines.append(f"If every message falls back, that adds {format_amount(fallback_cost)}.")
    for sample in report["samples"]:
        [to] = sample["to"].values()
        lines.append(f"Sample, row {sample['row']}, to {to}:")
        texts = filter(None, map(sample["content"].get, ("title", "body")))
        lines += [f"  {line}" for text in texts for line in text.split("\n")]
    # A cell must not be able to steer the terminal.
    return ["".join(c if c >= " " and not "\x7f" <= c <= "\x9f" else "?" for c in s) for s in lines]


def _predicted(forecast: dict[str, Any]) -> list[str]:
    lines = [f"Now: {forecast['now']:,}"]
    for when in ("later", "never"):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in forecast[when].items())
        total = f"{when.capitalize()}: {sum(forecast[when].values()):,}"
        lines.append(f"{total} ({reasons})" if reasons else total)
    if seconds := forecast["seconds"]:
        lines.append(f"Sending takes about {timedelta(seconds=math.ceil(seconds))}.")
    if forecast["cost"]:
        lines.append(f"Those who get it will cost about {format_amount(forecast['cost'])}.")
    return lines


def _ask(campaign: dict[str, Any]) -> None:
    if not sys.stdin.isatty():
        fail("nothing was sent: there is no terminal to ask on, so give --yes")
    report = campaign["report"]
    never = sum(report["forecast"]["never"].values()) if report.get("forecast") else 0
    question = f"Send {report['recipients'] - never:,} messages by {campaign['channel']}?"
    if not typer.confirm(question, err=True):
        fail("nothing was sent")


def _finish(remote: "CampaignRemote", campaign: dict[str, Any], wait: bool, as_json: bool) -> None:
    """Print a campaign's state. With `wait`, follow it first, and exit with 1 if it ends early."""
    if wait:
        campaign = remote.follow(campaign)
    if as_json:
        typer.echo(json.dumps(campaign, ensure_ascii=False))
    else:
        total = campaign["total"] or (campaign["report"] or {}).get("recipients", 0)
        counts = "".join(f", {count:,} {name}" for name, count in campaign["counts"].items())
        due = campaign["send_at"] or f"{campaign['local_time']} local time"
        when = f" for {due}" if campaign["state"] == "scheduled" else ""
        typer.echo(f"{campaign['id']}  {campaign['state']}{when}: {total:,} recipients{counts}")
        for each in campaign["outcomes"]:
            if each["reason"] or each["status"] not in campaign["counts"]:
                reason = f": {each['reason']}" if each["reason"] else ""
                typer.echo(f"  {each['count']:,} {each['status']}{reason}")
        if campaign["opened"]:
            typer.echo(f"  {campaign['opened']:,} opened")
        if campaign["problem"]:
            typer.echo(f"  {campaign['problem']}")
    if wait and campaign["state"] in ("cancelled", "expired"):
        raise typer.Exit(1)
