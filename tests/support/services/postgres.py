"""PostgreSQL, with a password as in production."""

import os
import pwd
import secrets
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.services.ports import HOST, free_port
from tests.support.services.server import Server, scratch_folder

_USER = "pabal"


class Postgres(Server):
    """`url` leads to a database that exists from the start; `database()` makes others."""

    # An immediate shutdown: like a crash, but it leaves no shared memory or child behind.
    crash_signal = signal.SIGQUIT
    pooler = None
    """If set, the URLs of `database()` lead through it."""

    def __init__(self, folder, settings):
        self.port = free_port()
        self.password = secrets.token_hex(8)
        self.url = self._url_of("postgres", self.port)
        programs = _programs()
        defaults = {"listen_addresses": HOST, "unix_socket_directories": "", "fsync": "off"}
        options = [f"--{name}={value}" for name, value in (defaults | settings).items()]
        command = [programs / "postgres", "-D", "data", "-p", str(self.port), *options]
        super().__init__(command, folder, **unprivileged_owner_of(folder))
        password_file = folder / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)
        login = [f"--username={_USER}", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        self.run([programs / "initdb", "data", "--no-sync", "--no-locale", "-E", "UTF8", *login])

    def is_ready(self):
        return b"ready to accept connections" in self.log.read_bytes()

    @contextmanager
    def database(self, relay=None, copy_of="template1"):
        """The URL of a new database, perhaps through a relay. It is dropped afterwards.

        It is empty, unless `copy_of` names another database, which nobody may be connected to.
        """
        name = f"test_{secrets.token_hex(6)}"
        if self.pooler:  # It keeps its sessions after their clients have gone.
            self._disconnect(copy_of)
        self._execute(f"CREATE DATABASE {name} TEMPLATE {copy_of}")
        try:
            yield self._url_of(name, (relay or self.pooler or self).port)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def outage(self, url):
        """One database drops its connections and refuses new ones, while the others go on."""
        name = url.rpartition("/")[2].partition("?")[0]
        self._execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            self._disconnect(name)
            yield
        finally:
            self._execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    def _disconnect(self, database):
        sessions = f"pg_stat_activity WHERE datname = '{database}'"
        self._execute(f"SELECT pg_terminate_backend(pid) FROM {sessions}")

    def _url_of(self, database, port):
        return f"postgresql://{_USER}:{self.password}@{HOST}:{port}/{database}"

    def _execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)


def _programs():
    """Debian keeps the server's programs off the PATH, in a folder for each version."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    initdb = newest or shutil.which("initdb")
    if not initdb:
        raise RuntimeError("PostgreSQL's server is not installed: initdb was not found")
    return Path(initdb).resolve().parent


def unprivileged_owner_of(folder):
    """PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def postgres_server(settings=None):
    """A running `Postgres`. `settings` override those of postgresql.conf."""
    with scratch_folder("postgres") as folder, Postgres(folder, settings or {}) as server:
        yield server
