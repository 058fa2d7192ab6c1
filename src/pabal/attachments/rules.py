"""How requests give attachments, and the checks on their names, types and sizes. No I/O."""

import math
import unicodedata
from collections.abc import Sequence
from hashlib import sha256
from mimetypes import MimeTypes
from typing import Annotated

from msgspec import Meta

from pabal.domain.messages import Attachment, InvalidField
from pabal.infra.field_errors import matching, nested_under
from pabal.infra.request_fields import RequestBody
from pabal.infra.unicode import composed

MAX_ATTACHMENTS = 20
MAX_ATTACHMENT_BYTES = 5 * 1024 * 1024
"""For all the files of one email. In base64, that much still fits in one request."""

_HOUR = 3600
_LONGEST_NAME = 255
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
"""Controls, line breaks, and invisible characters such as those that reverse an extension."""
_EXECUTABLE = frozenset(
    {
        *("ade", "adp", "apk", "appx", "bat", "cab", "chm", "cmd", "com", "cpl", "dll", "dmg"),
        *("exe", "hta", "ins", "iso", "isp", "jar", "jnlp", "js", "jse", "lnk", "mde", "mjs"),
        *("msc", "msi", "msix", "msp", "mst", "pif", "ps1", "reg", "scr", "sct", "shb", "sys"),
        *("vb", "vbe", "vbs", "vhd", "vxd", "wsc", "wsf", "wsh", "xll"),
    }
)
_TYPES = MimeTypes().types_map[True] | {  # Python's own table, which no machine's files alter.
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".ics": "text/calendar",
    ".webp": "image/webp",
}
_CONTAINERS = ("multipart/", "message/")
"""Types that MIME does not allow in base64."""
_UNKNOWN_TYPE = "application/octet-stream"

_AttachmentId = Annotated[
    str, matching(r"^[0-9a-f]{48}-[0-9]{1,8}$(?!\n)", "an id from POST /v1/attachments")
]
_ContentType = Annotated[
    str,
    Meta(max_length=200, description="By default it follows from the file name."),
    matching(
        r"^[A-Za-z0-9.+_-]+/[A-Za-z0-9.+_-]+(; ?[A-Za-z-]+=[A-Za-z0-9._-]+)*$(?!\n)",
        "a media type, such as application/pdf or text/csv; charset=utf-8",
    ),
]
_ContentId = Annotated[
    str,
    Meta(description='Makes it an inline image, which `html` shows with src="cid:THIS".'),
    matching(r"^[A-Za-z0-9._@-]{1,100}$(?!\n)", "1 to 100 letters, digits and . _ @ -"),
]


class AttachmentRequest(RequestBody, frozen=True):
    """One file, with either its `content` or the `id` of an upload."""

    filename: Annotated[str, Meta(min_length=1, max_length=_LONGEST_NAME)]
    content: Annotated[bytes, Meta(description="The file, in base64.")] | None = None
    id: _AttachmentId | None = None
    content_type: _ContentType | None = None
    content_id: _ContentId | None = None


AttachmentRequests = Annotated[list[AttachmentRequest], Meta(max_length=MAX_ATTACHMENTS)]


def attachment_id(app: str, content: bytes) -> str:
    """Return the id under which an app's file is stored: its digest and its size."""
    digest = sha256(f"{len(app)} {app}".encode())
    digest.update(content)
    return f"{digest.hexdigest()[:48]}-{len(content)}"


def attachments_of(
    app: str, requested: Sequence[AttachmentRequest], earlier: Sequence[Attachment] = ()
) -> tuple[Attachment, ...]:
    """Return `earlier`, such as a template's, and then the requested. Raises `InvalidField`."""
    attachments = list(earlier)
    for index, request in enumerate(requested):
        try:
            attachments.append(_attachment(app, request, attachments))
        except InvalidField as error:
            raise nested_under(error, f"attachments[{index}]") from None
    if len(attachments) > MAX_ATTACHMENTS:
        raise InvalidField("attachments", f"an email has at most {MAX_ATTACHMENTS}")
    size = sum(int(each.id.partition("-")[2]) for each in attachments)
    if size > MAX_ATTACHMENT_BYTES:
        reason = f"come to {size:,} bytes; an email's may take {MAX_ATTACHMENT_BYTES:,} in all"
        raise InvalidField("attachments", reason, "payload_too_large")
    return tuple(attachments)


def keep_until(needed_until: float) -> float:
    """Return when to delete a file: on the hour, so that repeated use seldom rewrites its row.

    The spare hour covers clocks that disagree, and a send that began at the last moment.
    """
    return (math.ceil(needed_until / _HOUR) + 1) * _HOUR


def _attachment(app: str, request: AttachmentRequest, others: Sequence[Attachment]) -> Attachment:
    if request.content is not None and request.id is not None:
        raise InvalidField("id", "cannot be given with content")
    if not (stored_as := request.id or (request.content and attachment_id(app, request.content))):
        raise InvalidField("content", "is required, and must not be empty; or give an id")
    filename = composed(request.filename)
    extension = _checked_extension(filename)
    guessed = _TYPES.get(f".{extension}", _UNKNOWN_TYPE)
    content_type = request.content_type or (
        _UNKNOWN_TYPE if guessed.startswith(_CONTAINERS) else guessed
    )
    if content_type.lower().startswith(_CONTAINERS):
        raise InvalidField("content_type", f"cannot be multipart or message; use {_UNKNOWN_TYPE}")
    if request.content_id:
        if not content_type.lower().startswith("image/"):
            raise InvalidField("content_id", f"is only for an image, and this is {content_type}")
        if any(request.content_id == other.content_id for other in others):
            raise InvalidField("content_id", "is already that of another attachment")
    return Attachment(stored_as, filename, content_type, request.content_id)


def _checked_extension(filename: str) -> str:
    """Return a file name's extension in lower case. Raises `InvalidField` for an unsafe name."""
    if any(c in "/\\" or unicodedata.category(c) in _UNSAFE_CATEGORIES for c in filename):
        raise InvalidField("filename", "must have no slash, line break or invisible character")
    # Mail programs decode "=?" as other text, and Windows drops final dots and spaces.
    if "=?" in filename or filename != filename.strip().rstrip("."):
        raise InvalidField("filename", "must have no =?, no space at either end, and no final dot")
    _, dot, extension = filename.lower().rpartition(".")
    if dot and extension in _EXECUTABLE:
        raise InvalidField("filename", f"mail providers refuse .{extension} files as programs")
    return extension if dot else ""
