"""`pabal doctor`: checks an installation, and prints the findings."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from pabal.framework.cli.options import ConfigOption, JsonOption

if TYPE_CHECKING:
    from pabal.operations.findings import Finding

_JSON_FIELDS = "level", "check", "detail", "mend"
_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check an installation, and say how to fix what is wrong. Exits with 1 on a fault.

    It changes nothing and sends no message.
    """
    findings = _examine(config)
    counts = Counter(finding.level for finding in findings)
    if as_json:
        listed = [dict(zip(_JSON_FIELDS, finding, strict=True)) for finding in findings]
        typer.echo(json.dumps({"ok": not counts["fault"], "findings": listed}))
    else:
        _print(findings)
        typer.echo(f"\nFaults: {counts['fault']}. Warnings: {counts['warning']}.")
    raise typer.Exit(1 if counts["fault"] else 0)


def _examine(config: Path | None) -> list["Finding"]:
    import asyncio
    import logging

    from pabal.operations.doctor import examine
    from pabal.operations.findings import fault
    from pabal.settings import BadSettings, load_settings

    try:
        settings = load_settings(config)
    except BadSettings as error:
        return [fault("settings", str(error), "Correct the file, or the PABAL_ variable.")]
    logging.disable()  # What the clients would log is in the findings.
    return asyncio.run(examine(settings))


def _print(findings: list["Finding"]) -> None:
    width = max(len(finding.check) for finding in findings)
    for level, check, detail, fix in findings:
        typer.echo(f"{typer.style(f'{level:7}', fg=_COLOURS[level])}  {check:{width}}  {detail}")
        if fix:
            typer.echo(f"{'':7}  {'':{width}}  Fix: {fix}")
