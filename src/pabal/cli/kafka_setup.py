"""`pabal kafka-setup`: prints the topics and permissions that the settings need."""

import re
from typing import Annotated

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption


def kafka_setup(
    principal: Annotated[
        str | None,
        typer.Option(
            metavar="User:NAME", show_default="from sasl.username", help="Whom the ACLs allow."
        ),
    ] = None,
    iam_policy: Annotated[
        str | None,
        typer.Option(metavar="CLUSTER_ARN", help="Print the IAM policy for Amazon MSK instead."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a script that creates Pabal's Kafka topics and ACLs. It connects to nothing."""
    import json

    from msgspec import to_builtins

    from pabal.operations import kafka_setup as needs
    from pabal.settings import load_settings

    settings = load_settings(config)
    if not settings.kafka:
        fail("the settings have no [kafka], and the embedded log needs no setting up")
    if iam_policy is not None:
        try:
            typer.echo(json.dumps(needs.iam_policy(settings, iam_policy), indent=2))
        except ValueError as error:
            fail(f"--iam-policy: {error}")
        return
    if principal is None and (user := settings.kafka.get("sasl.username")):
        principal = f"User:{user}"
    if principal is None:
        typer.echo("For permissions too, give --principal, or --iam-policy on MSK.", err=True)
    elif not re.fullmatch(r"\w+:.+", principal):
        fail("--principal: must read as Kafka writes one, such as User:pabal")
    setup = needs.setup_for(settings, principal)
    typer.echo(json.dumps(to_builtins(setup)) if as_json else needs.as_script(setup))
