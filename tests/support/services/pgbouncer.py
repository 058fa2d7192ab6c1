"""PgBouncer in transaction mode, set up so that state left in a session cannot go unnoticed."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.services.ports import HOST, free_port
from tests.support.services.postgres import unprivileged_owner_of
from tests.support.services.server import Server, find_program, scratch_folder

_STRICT = {
    "pool_mode": "transaction",
    # Each transaction gets another session than the last, and that session has been reset.
    "server_round_robin": 1,
    "server_reset_query": "DISCARD ALL",
    "server_reset_query_always": 1,
    "default_pool_size": 8,
    "max_client_conn": 500,
    "server_login_retry": 0.1,
}


class PgBouncer(Server):
    """It leads to every database of `postgres`, unless `database` names one."""

    def __init__(self, folder, postgres, settings, database):
        self.port = free_port()
        own = {"listen_addr": HOST, "listen_port": self.port, "unix_socket_dir": ""}
        own |= {"auth_type": "scram-sha-256", "auth_file": "users.txt"}
        lines = ["[databases]", f"{database} = host={HOST} port={postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in (own | _STRICT | settings).items()]
        user = urlsplit(postgres.url).username
        files = {"pgbouncer.ini": "\n".join(lines), "users.txt": f'"{user}" "{postgres.password}"'}
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")
            (folder / name).chmod(0o644)
        command = [find_program("pgbouncer"), "pgbouncer.ini"]
        super().__init__(command, folder, **unprivileged_owner_of(folder))

    def is_ready(self):
        return b"process up" in self.log.read_bytes()


@contextmanager
def pgbouncer(postgres, settings=None, database="*"):
    """A running `PgBouncer`. `settings` override those of pgbouncer.ini."""
    with (
        scratch_folder("pgbouncer") as folder,
        PgBouncer(folder, postgres, settings or {}, database) as server,
    ):
        yield server
