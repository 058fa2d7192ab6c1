import shutil

import pytest

from pabal.backup.change_store import read_changes
from pabal.backup.changes import encode_lines, read_files
from tests.support.store import Store


@pytest.fixture
async def later(tmp_path, migrated_sqlite):
    """The database as it was before it was lost. `store` is the restored one."""
    later = Store.embedded(shutil.copytree(migrated_sqlite, tmp_path / "later") / "store.sqlite")
    yield later
    await later.close()


@pytest.fixture
def export(later, tmp_path):
    """Returns the changes so far, after a round trip through their file."""

    async def through_a_file():
        (path := tmp_path / "changes").write_bytes(
            encode_lines(await read_changes(later.database, 0))
        )
        return read_files([path])[0]

    return through_a_file
