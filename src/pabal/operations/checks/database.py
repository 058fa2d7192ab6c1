"""Checks the database's schema version, and PostgreSQL's settings and clock."""

import time
from collections.abc import Callable

from sqlalchemy import Connection, func, select

from pabal.infra.sql import schema
from pabal.infra.sql.backend import SqlBackend, StoreUnavailable
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.postgres import Postgres
from pabal.operations.checks.keys import check_keys
from pabal.operations.findings import Finding, evaluate_clock, fault, ok, warning

_CHECK = "database.connection"
_SETTINGS = {
    "server_encoding": (fault, "UTF8", "Create the database anew with ENCODING 'UTF8'."),
    "transaction_read_only": (fault, "off", "Point database.url at a primary that takes writes."),
    "fsync": (warning, "on", "Turn it on in postgresql.conf, or a power cut can ruin the data."),
}


async def check_postgres(url: str) -> list[Finding]:
    try:
        backend = Postgres(url)
    except ValueError as error:
        return [fault(_CHECK, str(error), "Correct database.url.")]
    fix = "Check that it runs, and the address, name and password in database.url."
    return await examine_database(backend, _examine, fix)


async def examine_database(
    backend: SqlBackend, examine: Callable[[Connection], list[Finding]], fix: str
) -> list[Finding]:
    """Return the findings of `examine` on a new connection, or a fault if none can be made."""
    database = Database(backend)
    try:
        return await database.run(Workload.SETTINGS_READS, examine)
    except StoreUnavailable as error:
        return [fault(_CHECK, str(error), fix)]
    finally:
        await database.close()


def check_schema(connection: Connection) -> Finding:
    """Compare the database's schema version with the one that this release expects."""
    check = "database.schema"
    current, latest = schema.current_revision(connection), schema.REVISIONS[-1]
    if current == latest:
        return ok(check, f"version {current}")
    detail = f"version {current or 'none'}, where this release has {latest}"
    if schema.is_behind(connection):
        return fault(check, detail, "Run `pabal migrate`.")
    return warning(check, detail, "A newer release has migrated it. Finish the upgrade.")


def _examine(connection: Connection) -> list[Finding]:
    def setting(name: str) -> str:
        return str(connection.scalar(select(func.current_setting(name))))

    findings = [ok(_CHECK, f"PostgreSQL {setting('server_version')}"), check_schema(connection)]
    findings += check_keys(connection)
    for name, (level, wanted, fix) in _SETTINGS.items():
        if (value := setting(name)) != wanted:
            findings.append(level("database.settings", f"{name} is {value}", fix))
    asked, theirs = time.time(), connection.execute(select(func.clock_timestamp())).scalar_one()
    return [*findings, evaluate_clock("database.clock", asked, theirs.timestamp(), time.time())]
