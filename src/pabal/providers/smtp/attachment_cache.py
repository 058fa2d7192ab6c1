"""Keeps recently sent attachments in base64, so that many recipients cost one read."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable

from pabal.domain.messages import Attachment
from pabal.providers.smtp.mime import base64_lines

_MAX_BYTES = 16 * 1024 * 1024
_MAX_FILES = 256


class AttachmentCache:
    """Reads and encodes files, and keeps the most recently used ones."""

    def __init__(self, read: Callable[[Attachment], Awaitable[bytes]]) -> None:
        self._read = read
        self._encoded: OrderedDict[str, bytes] = OrderedDict()

    async def lines_of(self, attachment: Attachment) -> bytes:
        """Return a file's `base64_lines`. Raises whatever reading it raises."""
        encoded = self._encoded
        if (lines := encoded.get(attachment.id)) is not None:
            encoded.move_to_end(attachment.id)
            return lines
        content = await self._read(attachment)
        # Another send may have read it meanwhile.
        lines = encoded[attachment.id] = encoded.get(attachment.id) or base64_lines(content)
        while len(encoded) > _MAX_FILES or sum(map(len, encoded.values())) > _MAX_BYTES:
            encoded.popitem(last=False)
        return lines
