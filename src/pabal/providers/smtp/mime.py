"""Builds the MIME body of an email: its texts, inline images and attached files. No I/O.

Every part is in base64, so a caller's bytes cannot hold a header, a boundary, a long line or a
lone dot, and they pass through servers that know only ASCII. No boundary can occur in base64.
"""

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

from pabal.domain.messages import Attachment

_LINE = 76
_BASE64 = b"Content-Transfer-Encoding: base64\r\n\r\n"
_is_plain_name = re.compile(r"[ !#-\[\]-~]{1,60}").fullmatch
_NAME_PIECE = 6
"""Characters in each line of an encoded file name. One takes up to 12 columns."""

Part = tuple[bytes, ...]
"""A MIME part in pieces, so that a large file is not copied into each part that encloses it."""


def mime_body(
    text: str | None, html: str | None, files: Sequence[tuple[Attachment, bytes]] = ()
) -> Part:
    """Return an email from its Content-Type on. `files` has each one's `base64_lines`."""
    plain, rich = _text_parts(text, html)
    inline = [_file_part(*file) for file in files if rich and file[0].content_id]
    attached = [_file_part(*file) for file in files if not (rich and file[0].content_id)]
    rich = _multipart(b"related", [rich, *inline], b'; type="text/html"')
    return _multipart(b"mixed", [_multipart(b"alternative", [plain, rich]), *attached])


def base64_lines(content: bytes) -> bytes:
    """Return the content in base64, in lines that each end in CRLF."""
    encoded = b64encode(content)
    return b"\r\n".join([encoded[at : at + _LINE] for at in range(0, len(encoded), _LINE)] + [b""])


@lru_cache(maxsize=16)  # The recipients of one text mostly follow one another.
def _text_parts(text: str | None, html: str | None) -> tuple[Part, Part]:
    from pabal.providers.smtp.plain_text import plain_text_of  # Only senders of email need lxml.

    return _text_part(b"plain", text or (html and plain_text_of(html))), _text_part(b"html", html)


def _text_part(subtype: bytes, text: str | None) -> Part:
    if not text:
        return ()
    lines = text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")
    return b"Content-Type: text/%s; charset=utf-8\r\n" % subtype, _BASE64, base64_lines(lines)


def _file_part(attachment: Attachment, lines: bytes) -> Part:
    disposition = "inline" if attachment.content_id else "attachment"
    headers = (
        f"Content-Type: {attachment.content_type}\r\n"
        f"Content-Disposition: {disposition};\r\n {_filename_parameter(attachment.filename)}\r\n"
    )
    if attachment.content_id:
        headers += f"Content-ID: <{attachment.content_id}>\r\n"
    return headers.encode(), _BASE64, lines


def _filename_parameter(name: str) -> str:
    """Return the name as a header's parameter: quoted if it is plain, or else as in RFC 2231."""
    if _is_plain_name(name):
        return f'filename="{name}"'
    pieces = [quote(name[at : at + _NAME_PIECE], "") for at in range(0, len(name), _NAME_PIECE)]
    pieces[0] = f"utf-8''{pieces[0]}"
    return ";\r\n ".join(f"filename*{index}*={piece}" for index, piece in enumerate(pieces))


def _multipart(subtype: bytes, parts: Sequence[Part], parameters: bytes = b"") -> Part:
    """Return the parts that are not empty as one. A single part needs no multipart around it."""
    parts = list(filter(None, parts))
    if len(parts) <= 1:
        return parts[0] if parts else ()
    boundary = b"=_" + subtype
    pieces = [b'Content-Type: multipart/%s; boundary="%s"%s\r\n' % (subtype, boundary, parameters)]
    for part in parts:
        pieces += (b"\r\n--%s\r\n" % boundary, *part)
    return (*pieces, b"\r\n--%s--\r\n" % boundary)
