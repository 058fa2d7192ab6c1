"""`pabal dead-letters`."""

import json
import time
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode

import typer

from pabal.framework.cli.admin import AdminKeyOption, connected, inherited_option
from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, IdArgument, JsonOption, UrlOption
from pabal.framework.cli.output import print_records

if TYPE_CHECKING:
    from pabal.framework.cli.remote import Remote

app = typer.Typer(invoke_without_command=True)

_PATH = "/v1/dead-letters"
_FILTERS = ("cause", "lane", "channel", "provider", "caller", "topic", "message", "since", "until")
_RESULTS = ("replayed", "expired", "got_through", "discarded", "under_way", "no_topic")

Cause = Annotated[str | None, typer.Option(help="A group's cause, or its first word.")]
Message = Annotated[str | None, typer.Option(metavar="ID", help="One message's letters.")]
Moment = Annotated[str | None, typer.Option(metavar="TIME", help="As 2027-01-31T09:00:00+09:00.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count what would happen.")]
Wait = Annotated[bool, typer.Option(help="Show progress until it ends. It goes on either way.")]


@app.callback()
def groups(
    context: typer.Context,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count the dead letters by cause; list, replay or discard them."""
    if context.invoked_subcommand is None:
        with connected(context) as remote:
            found = remote.call("GET", f"{_PATH}?limit=1")["groups"]
        _show(context, found, found, "count expired oldest newest cause")


@app.command("list")
def list_letters(
    context: typer.Context,
    cause: Cause = None,
    lane: str | None = None,
    channel: str | None = None,
    provider: str | None = None,
    caller: str | None = None,
    topic: str | None = None,
    message: Message = None,
    since: Moment = None,
    until: Moment = None,
    state: str = "waiting",
    limit: int = 50,
    cursor: str | None = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List dead letters, newest first."""
    query = urlencode(_given(context, *_FILTERS, "state", "limit", "cursor"), errors="replace")
    with connected(context) as remote:
        page = remote.call("GET", f"{_PATH}?{query}")
    _show(context, page, page["items"], "died_at message caller address topic offset cause")
    if page["next"]:
        typer.echo(f"There are more: --cursor {page['next']}", err=True)


@app.command()
def replay(
    context: typer.Context,
    cause: Cause = None,
    lane: str | None = None,
    channel: str | None = None,
    provider: str | None = None,
    caller: str | None = None,
    topic: str | None = None,
    message: Message = None,
    since: Moment = None,
    until: Moment = None,
    dry_run: DryRun = False,
    rate: Annotated[
        float | None, typer.Option(help="Letters a second.", show_default="100")
    ] = None,
    wait: Wait = True,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the dead letters that meet every condition, unless expired or sent since."""
    _run(context, "replay", _given(context, *_FILTERS, "dry_run", "rate"), wait)


@app.command()
def discard(
    context: typer.Context,
    cause: Cause = None,
    lane: str | None = None,
    channel: str | None = None,
    provider: str | None = None,
    caller: str | None = None,
    topic: str | None = None,
    message: Message = None,
    since: Moment = None,
    until: Moment = None,
    everything: Annotated[bool, typer.Option("--all", help="Needed with no condition.")] = False,
    dry_run: DryRun = False,
    wait: Wait = True,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Discard, for good, the dead letters that meet every condition given."""
    if not (everything or dry_run or _given(context, *_FILTERS)):
        fail("give a condition, or --all to discard every letter")
    _run(context, "discard", _given(context, *_FILTERS, "dry_run"), wait)


@app.command()
def jobs(
    context: typer.Context,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List replay and discard jobs, with their progress."""
    with connected(context) as remote:
        found = remote.call("GET", f"{_PATH}/jobs")
    columns = "id action dry_run state started_by started_at total done replayed"
    _show(context, found, found["items"], columns)


@app.command("job")
def show_job(
    context: typer.Context,
    job: IdArgument,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what became of the deliveries that a job replayed, for its first 1,000."""
    with connected(context) as remote:
        found = remote.call("GET", f"{_PATH}/jobs/{quote(job, safe='')}")
    columns = "state replayed sent not_sent unknown held pending"
    _show(context, found, [found | found["outcomes"]], columns)


@app.command()
def cancel(
    context: typer.Context,
    job: IdArgument,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop a job. The dead letters that it has not reached stay waiting."""
    with connected(context) as remote:
        _show_job(context, remote.call("POST", f"{_PATH}/jobs/{quote(job, safe='')}/cancel"))


def _run(context: typer.Context, action: str, body: dict[str, Any], wait: bool) -> None:
    with connected(context) as remote:
        job = remote.call("POST", f"{_PATH}/{action}", body)
        if wait and job["state"] == "running":
            job = _follow(remote, job)
    _show_job(context, job)


def _follow(remote: "Remote", job: Any) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    typer.echo(f"To stop it: pabal dead-letters cancel {job['id']}", err=True)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(job["action"], total=job["total"])
        while job["state"] == "running":
            progress.update(bar, completed=job["done"])
            time.sleep(0.5)
            job = remote.call("GET", f"{_PATH}/jobs/{job['id']}")
    return job


def _show_job(context: typer.Context, job: dict[str, Any]) -> None:
    if inherited_option(context, "as_json"):
        typer.echo(json.dumps(job))
        return
    title = f"Dry run of {job['action']}" if job["dry_run"] else job["action"].capitalize()
    typer.echo(f"{title} {job['id']}, {job['state']}: {job['done']:,} of {job['total']:,} letters")
    for result in _RESULTS:
        if job[result]:
            typer.echo(f"  {job[result]:,} {result.replace('_', ' ')}")
    if job["replayed"] and not job["dry_run"]:
        typer.echo(f"To see whether they are sent: pabal dead-letters job {job['id']}", err=True)


def _show(context: typer.Context, answer: object, rows: list[Any], columns: str) -> None:
    if inherited_option(context, "as_json"):
        typer.echo(json.dumps(answer))
    elif rows:
        print_records(columns.split(), rows)
    else:
        typer.echo("There are none.")


def _given(context: typer.Context, *names: str) -> dict[str, Any]:
    return {name: context.params[name] for name in names if context.params[name] is not None}
