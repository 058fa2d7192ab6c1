"""Migrations. Each must leave a schema that the release before it can still use."""

import pkgutil
import threading

from sqlalchemy import Connection, column, inspect, select, table

from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.migrations import versions

REVISIONS = sorted(module.name[1:5] for module in pkgutil.iter_modules(versions.__path__))
"""Oldest first. The migration in `v0007_campaigns.py` is revision 0007."""

TIME_LIMIT = 3600.0
# Not Alembic's usual name: another program's version would pass for a newer release of ours.
VERSION_TABLE = "pabal_version"

# Alembic keeps the migration under way in module globals.
_one_upgrade_at_a_time = threading.Lock()


async def migrate(database: Database) -> None:
    """Bring the schema up to date, all or nothing. It may take up to an hour.

    Processes that start together take turns. The schema of a newer release is left alone.
    """
    if await database.run(Workload.SETTINGS_READS, is_behind):
        await database.run(
            Workload.CHANGES,
            lambda connection: upgrade(connection, database.backend),
            time_limit=TIME_LIMIT,
        )


def current_revision(connection: Connection) -> str | None:
    """Return the database's schema revision, or None if it has never been migrated."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))


def is_behind(connection: Connection) -> bool:
    """Say whether migrations are pending. None are for an unknown, and so newer, version."""
    return current_revision(connection) in (None, *REVISIONS[:-1])


def upgrade(connection: Connection, backend: SqlBackend) -> None:
    """Apply the pending migrations, after waiting for any other process that is migrating."""
    backend.prepare_migration(connection)
    if is_behind(connection):
        upgrade_to(connection, REVISIONS[-1])


def upgrade_to(connection: Connection, revision: str) -> None:
    """Apply the migrations up to `revision`, in the connection's transaction."""
    # Alembic takes 9 MB, which a process that finds the schema up to date does without.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", "pabal.infra.sql:migrations")
    with _one_upgrade_at_a_time:
        command.upgrade(config, revision)
