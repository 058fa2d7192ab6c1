"""Stores attachments' bytes, each for as long as the longest-lived message that names it."""

from collections.abc import Mapping, Sequence
from functools import partial

from sqlalchemy import Column, Connection, Double, Index, LargeBinary, Table, Text, select

from pabal.attachments.rules import AttachmentRequest, keep_until
from pabal.domain.messages import Attachment, InvalidField
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

FOREVER = 1e11
"""How long a template's files are needed, since its old versions stay usable."""

attachments = Table(
    "attachments",
    metadata,
    Column("id", Text, primary_key=True),
    Column("app", AnyText, nullable=False),
    Column("keep_until", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("attachments_by_expiry", "keep_until"),
)

Files = Mapping[str, bytes | None]
"""Each file's content by its id, or None for one that should be stored already."""


class AttachmentStore:
    """The queries on the `attachments` table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def keep(self, app: str, files: Files, needed_until: float) -> None:
        """Store the files that are new, and keep all of them until `needed_until` at least.

        Raises `InvalidField` if a file has no content and is not stored for this app.
        """
        if not files:
            return
        keep = partial(self._keep, app, files, keep_until(needed_until))
        if missing := await self._database.run(Workload.FOLLOW_UP_WRITES, keep):
            reason = f"the app has no file {missing[0]}, or it has expired; upload it again"
            raise InvalidField("attachments", reason, "unknown_attachment")

    async def read(self, attachment: Attachment) -> bytes:
        """Return a file's bytes. Raises `FileNotFoundError`, or another `OSError` in an outage."""
        query = select(attachments.c.content).where(attachments.c.id == attachment.id)
        try:
            content = await self._database.run(
                Workload.FOLLOW_UP_READS, lambda connection: connection.scalar(query)
            )
        except StoreUnavailable as error:
            raise ConnectionError(str(error)) from None
        if content is None:
            raise FileNotFoundError(attachment.id)
        return bytes(content)

    def _keep(self, app: str, files: Files, until: float, connection: Connection) -> list[str]:
        c, missing = attachments.c, []
        for stored_as in sorted(files):  # One order for every writer, so that none deadlock.
            ours = c.id == stored_as, c.app == app
            extend = attachments.update().where(*ours, c.keep_until < until)
            connection.execute(extend.values(keep_until=until))
            if connection.scalar(select(c.id).where(*ours, c.keep_until >= until)):
                continue
            if (content := files[stored_as]) is None:
                missing.append(stored_as)
                continue
            connection.execute(
                self._database.backend.upsert(attachments)
                .values(id=stored_as, app=app, keep_until=until, content=content)
                .on_conflict_do_update(
                    index_elements=[c.id], set_={"keep_until": until}, where=c.keep_until < until
                )
            )
        return missing


def files_of(requested: Sequence[AttachmentRequest], checked: Sequence[Attachment]) -> Files:
    """Return the requested files by id. `checked` is what `attachments_of` made of them."""
    files: dict[str, bytes | None] = {}
    for request, attachment in zip(reversed(requested), reversed(checked), strict=False):
        files[attachment.id] = files.get(attachment.id) or request.content
    return files
