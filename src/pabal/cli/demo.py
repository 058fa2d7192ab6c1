"""`pabal demo`: runs the platform against simulated vendors, with nothing to set up."""

from typing import Annotated

import typer

from pabal.framework.cli.options import ConfigOption


def demo(
    listen: Annotated[
        str | None,
        typer.Option(
            envvar="PABAL_LISTEN", metavar="HOST:PORT", show_default="port 8080, or a free one"
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Run the embedded platform against simulated vendors, in a scratch folder.

    Of --config it reads only `listen`, so it cannot reach a real vendor.
    """
    import logging

    import uvloop

    from pabal.cli.demo_platform import run_demo
    from pabal.cli.logs import configure_logs
    from pabal.settings import load_settings

    configure_logs(logging.WARNING)
    uvloop.run(run_demo(listen or (load_settings(config).listen if config else None)))
