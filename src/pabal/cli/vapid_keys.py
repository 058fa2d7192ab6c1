"""`pabal vapid-keys`: makes the key pair that Web Push needs."""

from pathlib import Path
from typing import Annotated

import typer

from pabal.framework.cli.failures import fail


def vapid_keys(
    file: Annotated[Path, typer.Argument(help="The private key's file.")] = Path("vapid.pem"),
) -> None:
    """Make a private key for Web Push, unless the file exists, and print its public key."""
    from pabal.providers.vendor import BadCredentials
    from pabal.providers.webpush import vapid

    try:
        if not file.exists():
            vapid.create_key(file)
            typer.echo(f"Wrote {file}. Keep it: subscriptions work only with this key.", err=True)
        typer.echo(vapid.public_key(vapid.read_key(file)))
    except OSError as error:
        fail(f"cannot write {file}: {error.strerror}")
    except BadCredentials as error:
        fail(str(error).removeprefix("key_file: "))
