"""`pabal doctor`: checks an installation, and prints the findings."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pabal.domain.messages import InvalidField, RecipientKind
from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, name_and_value

if TYPE_CHECKING:
    from pabal.operations.findings import Finding
    from pabal.operations.trial.messages import TrialRequest

_JSON_FIELDS = "level", "check", "detail", "mend"
_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


def _for_send(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="With --send")


def doctor(
    config: ConfigOption = None,
    as_json: JsonOption = False,
    send: Annotated[
        bool, typer.Option("--send", help="Send real test messages through each vendor.")
    ] = False,
    phone: Annotated[str | None, _for_send("Your own number.")] = None,
    email: Annotated[str | None, _for_send("Your own address.")] = None,
    fcm: Annotated[str | None, _for_send("Your own device's FCM token.")] = None,
    apns: Annotated[str | None, _for_send("Your own device's APNs token.")] = None,
    webpush: Annotated[str | None, _for_send("Your own browser's subscription, in JSON.")] = None,
    alimtalk: Annotated[
        list[str] | None, _for_send("An approved template to send to --phone.", "PROVIDER=ID")
    ] = None,
    variable: Annotated[list[str] | None, _for_send("For that template.", "NAME=VALUE")] = None,
    provider: Annotated[list[str] | None, _for_send("Try only this provider.")] = None,
    alerts: Annotated[
        bool,
        typer.Option(
            "--alerts", help="Page each alert receiver with a test.", rich_help_panel="With --send"
        ),
    ] = False,
    wait: Annotated[
        float,
        typer.Option(
            min=0,
            max=600,
            metavar="SECONDS",
            help="How long to wait for a receipt, and to leave the test alert open.",
            rich_help_panel="With --send",
        ),
    ] = 60,
) -> None:
    """Check an installation, and say how to fix what is wrong. Exits with 1 on a fault.

    It changes nothing, and sends no message without --send.
    """
    from pabal.operations.trial.messages import TrialRequest

    given: dict[RecipientKind, str | None] = {
        "phone": phone,
        "email": email,
        "fcm": fcm,
        "apns": apns,
        "webpush": webpush,
    }
    recipients = {kind: text for kind, text in given.items() if text is not None}
    if send and not (recipients or alerts):
        fail("--send needs one of --phone, --email, --fcm, --apns, --webpush and --alerts")
    if not send and (recipients or alerts or alimtalk or variable or provider):
        fail("add --send to send test messages")
    templates, variables = (dict(map(name_and_value, each or ())) for each in (alimtalk, variable))
    request = TrialRequest(recipients, provider or (), templates, variables, alerts, wait)
    findings = _examine(config, request if send else None)
    counts = Counter(finding.level for finding in findings)
    if as_json:
        listed = [dict(zip(_JSON_FIELDS, finding, strict=True)) for finding in findings]
        typer.echo(json.dumps({"ok": not counts["fault"], "findings": listed}))
    else:
        _print(findings)
        typer.echo(f"\nFaults: {counts['fault']}. Warnings: {counts['warning']}.")
    raise typer.Exit(1 if counts["fault"] else 0)


def _examine(config: Path | None, trial: "TrialRequest | None") -> list["Finding"]:
    import asyncio
    import logging

    from pabal.operations.doctor import examine, examine_and_send
    from pabal.operations.findings import fault
    from pabal.settings import BadSettings, load_settings

    try:
        settings = load_settings(config)
    except BadSettings as error:
        return [fault("settings", str(error), "Correct the file, or the PABAL_ variable.")]
    logging.disable()  # What the clients would log is in the findings.
    if trial is None:
        return asyncio.run(examine(settings))
    if sys.stderr.isatty():
        typer.echo(f"Sending, and waiting up to {trial.wait:g} s for the results…", err=True)
    try:
        return asyncio.run(examine_and_send(settings, trial))
    except InvalidField as error:
        fail(f"--{error.field}: {error}")


def _print(findings: list["Finding"]) -> None:
    width = max(len(finding.check) for finding in findings)
    for level, check, detail, fix in findings:
        typer.echo(f"{typer.style(f'{level:7}', fg=_COLOURS[level])}  {check:{width}}  {detail}")
        if fix:
            typer.echo(f"{'':7}  {'':{width}}  Fix: {fix}")
