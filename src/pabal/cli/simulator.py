"""`pabal simulator`: runs the vendor simulators without the platform."""

from pathlib import Path
from typing import Annotated

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption


def simulator(
    folder: Annotated[
        Path, typer.Option(file_okay=False, help="Where its keys and providers.toml are kept.")
    ] = Path("pabal-simulator"),
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65500, help="The control API's; the vendors take the next. 0: any free ones."
        ),
    ] = 8440,
    latency: Annotated[float, typer.Option(min=0, help="Seconds before each answer.")] = 0.0,
    seed: Annotated[int, typer.Option(help="For faults that strike a share of requests.")] = 0,
    keep: Annotated[
        int, typer.Option(min=1, help="Recipients on record, for each vendor.")
    ] = 200_000,
    config: ConfigOption = None,
) -> None:
    """Run the vendor simulators alone, on loopback, until Ctrl-C."""
    import gc

    import uvloop

    from pabal.simulator.credentials import ForeignFileError
    from pabal.simulator.standalone import serve_until_signalled

    # Each request allocates much and frees it all, so frequent collections only cost time.
    gc.freeze()
    gc.set_threshold(50_000)
    try:
        uvloop.run(
            serve_until_signalled(
                folder, port, latency=latency, seed=seed, keep=keep, say=typer.echo
            )
        )
    except (OSError, ForeignFileError) as error:
        fail(f"the simulators cannot start: {error}")
