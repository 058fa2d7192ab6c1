"""/v1/attachments: uploading a file once, for many requests to name by its id."""

import time
from datetime import UTC, datetime

from msgspec import Struct

from pabal.attachments.rules import MAX_ATTACHMENT_BYTES, attachment_id
from pabal.attachments.store import AttachmentStore
from pabal.domain.messages import InvalidField
from pabal.framework.http.bodies import read_body
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.keys.auth import Keyring

_USABLE_FOR = 86_400


class UploadedAttachment(Struct):
    """A stored file. Requests may name its `id` until `expires_at`."""

    id: str
    size: int
    expires_at: datetime


class AttachmentRoutes(RouteGroup):
    """Uploads of files. No route reads one back."""

    def __init__(self, wiring: Wiring, keyring: Keyring) -> None:
        super().__init__(wiring)
        self._keyring = keyring

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST",
                "/v1/attachments",
                self.upload_attachment,
                "send",
                201,
                returns=UploadedAttachment,
                query={"app": "`default` if left out."},
                upload="application/octet-stream",
            )
        ]

    async def upload_attachment(self, call: Call) -> UploadedAttachment:
        """Store the body as a file, for a day or for as long as a message needs it.

        The same bytes always get the same id. An upload counts as one message against the rate.
        """
        app = self.app_of(call)
        await self._keyring.charge(call.key, 1)
        if not (content := await read_body(call.request, MAX_ATTACHMENT_BYTES)):
            raise InvalidField("", "must have the file as its body")
        stored_as, until = attachment_id(app, content), time.time() + _USABLE_FOR
        await AttachmentStore(self.database).keep(app, {stored_as: content}, until)
        return UploadedAttachment(stored_as, len(content), datetime.fromtimestamp(int(until), UTC))
