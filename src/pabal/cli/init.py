"""`pabal init`: writes an example settings file."""

import os
from importlib.resources import files
from pathlib import Path

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption


def init(config: ConfigOption = None) -> None:
    """Write a commented settings file."""
    path = config or Path("pabal.toml")
    try:
        # For its owner alone, since secrets may go in it.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        fail(f"{path} exists already, and was left as it is")
    with os.fdopen(descriptor, "wb") as file:
        file.write(files("pabal.settings").joinpath("example.toml").read_bytes())
    typer.echo(
        f"Wrote {path}. Add a provider, then run `pabal keys create NAME` and `pabal serve`."
    )
