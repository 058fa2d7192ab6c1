"""`pabal serve` and `pabal migrate`: run the platform, or only prepare its topics and schema."""

import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, TypeVar

import typer

from pabal.cli.errors import exit_on_expected_errors
from pabal.domain.messages import LANES
from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption
from pabal.framework.roles import ROLES

Name = TypeVar("Name", bound=str)


def serve(
    config: ConfigOption = None,
    roles: Annotated[
        list[str] | None, typer.Option(show_default="all", help=f"Any of {','.join(ROLES)}.")
    ] = None,
    lanes: Annotated[
        list[str] | None,
        typer.Option(show_default="all", help=f"The stages' lanes: any of {','.join(LANES)}."),
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="Processes to run.")] = 1,
) -> None:
    """Run the platform. SIGTERM drains it, and SIGHUP reloads its credentials."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until it can reload. Workers inherit this.
    from pabal.server import process
    from pabal.server.platform import listen
    from pabal.server.workers import run_workers
    from pabal.settings import load_settings

    chosen = _parse_choices("--roles", roles, ROLES), _parse_choices("--lanes", lanes, LANES)
    settings = load_settings(config)
    if workers > 1 and settings.kafka is None:
        fail("--workers needs kafka, redis and database: the embedded files serve one process")
    with listen(settings) as listener:
        work = partial(_work, partial(process.serve, settings, config, listener, *chosen))
        if workers == 1:
            work()
        else:
            run_workers(workers, work)


def migrate(config: ConfigOption = None) -> None:
    """Create the topics and bring the schema up to date. `serve` does so too."""
    import asyncio

    from pabal.cli.logs import configure_logs
    from pabal.framework.backends import open_backends
    from pabal.server import platform
    from pabal.settings import load_settings

    async def run() -> None:
        settings = load_settings(config)
        async with open_backends(settings) as backends:
            await platform.migrate(settings, backends)

    configure_logs()
    asyncio.run(run())
    typer.echo("The topics and the schema are up to date.")


def _work(serve: Callable[[], None]) -> None:
    """Run one serving process, with logging set up and expected errors reported in one line."""
    from pabal.cli.logs import configure_logs

    configure_logs()
    with exit_on_expected_errors():
        serve()


def _parse_choices(option: str, given: list[str] | None, known: Sequence[Name]) -> list[Name]:
    """Return the names chosen as `--roles a,b` or `--roles a --roles b`, or all if none were."""
    names = {name.strip() for name in ",".join(given or known).split(",")}
    if unknown := names.difference(known):
        fail(f"{option}: {min(unknown)!r} is not one of {', '.join(known)}")
    return [name for name in known if name in names]
