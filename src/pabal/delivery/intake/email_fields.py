"""A request's `reply_to` and `attachments`: merging them with a template's, and storing files."""

import time
from collections.abc import Sequence
from typing import Any

from pabal.attachments.rules import attachments_of
from pabal.attachments.store import AttachmentStore, files_of
from pabal.channels.registry import CHANNELS
from pabal.delivery.intake.requests import MessageRequest
from pabal.domain.messages import Attachment
from pabal.templates.rules import TemplateContent


def email_fields_of(request: MessageRequest, texts: TemplateContent) -> dict[str, Any]:
    """Return the fields of `Content` that all of an email's recipients share, if it has any."""
    if "attachments" not in CHANNELS[request.channel].own_texts:
        return {}
    reply_to = texts.reply_to if request.reply_to is None else request.reply_to
    attachments = attachments_of(request.app, request.attachments or (), texts.attachments)
    if reply_to is None and not attachments:
        return {}
    return {"reply_to": reply_to, "attachments": attachments}


async def keep_files(
    store: AttachmentStore,
    request: MessageRequest,
    checked: Sequence[Attachment],
    ttl: float,
    *,
    uploaded: bool,
) -> None:
    """Keep a request's own files until its messages expire, which even a replay does not extend.

    That is either those that it names by the id of an upload, or those whose content it gives.
    """
    files = files_of(request.attachments or (), checked)
    begins = max(time.time(), request.send_at.timestamp() if request.send_at else 0)
    chosen = {key: content for key, content in files.items() if (content is None) == uploaded}
    await store.keep(request.app, chosen, begins + ttl)
