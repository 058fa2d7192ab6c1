"""Builds the bytes of an email from a delivery. No I/O.

The standard library's generator costs a millisecond a message, and we need only a few shapes.
"""

import re
from base64 import b64encode
from collections.abc import Sequence
from email.utils import formataddr, formatdate
from functools import lru_cache
from typing import NamedTuple

from pabal.domain.messages import Attachment, Content, Delivery, InvalidField
from pabal.infra.addresses import email_address
from pabal.providers.smtp.mime import mime_body

LONGEST_SUBJECT = 998
LONGEST_NAME = 100
MESSAGE_ID_HEADER = "X-Pabal-Message-Id"
"""Names the message in a bounce, even where the vendor replaces the Message-ID."""
_LONGEST_MAILBOX = 400

_NAME_AND_ADDRESS = re.compile(r'\s*(?:"(.*)"|([^<>]*?))\s*<([^<>]*)>\s*')
_BREAKS = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]+")
_is_plain_subject = re.compile(r"(?!.*=\?)[ -~]{1,69}").fullmatch
# Whole characters, few enough that "Subject: " and one encoded word fit in 76 columns.
_SUBJECT_PIECES = re.compile(rb".{1,39}(?![\x80-\xbf])")


class Mailbox(NamedTuple):
    """An email address, and its form in a header, with any display name."""

    address: str
    header: str


def read_mailbox(setting: str, text: str) -> Mailbox:
    """Parse `name@example.com` or `Name <name@example.com>`, or raise `ValueError`."""
    if len(text) > _LONGEST_MAILBOX:
        raise ValueError(f"{setting}: is over {_LONGEST_MAILBOX} characters")
    named = _NAME_AND_ADDRESS.fullmatch(text)
    name = (named[1] or named[2] or "") if named else ""
    if not name.isprintable() or len(name) > LONGEST_NAME:
        raise ValueError(f"{setting}: the name must be one line of up to {LONGEST_NAME} characters")
    try:
        address = email_address(named[3] if named else text)
    except ValueError as error:
        raise ValueError(f"{setting}: {error}") from None
    return Mailbox(address, formataddr((name, address)))


def check(address: str, content: Content) -> None:
    """Raise `InvalidField` unless the address and content make a valid email."""
    _check_address(address)
    if not content.body and not content.html:
        raise InvalidField("body", "an email needs a body, or html")
    if len(content.title or "") > LONGEST_SUBJECT:
        raise InvalidField("title", f"a subject has at most {LONGEST_SUBJECT} characters")
    if content.reply_to is not None:
        reply_to_header(content.reply_to)
    for field, text in (("title", content.title), ("body", content.body), ("html", content.html)):
        try:
            (text or "").encode()
        except UnicodeEncodeError as error:
            half = ord(error.object[error.start])
            raise InvalidField(field, f"U+{half:04X} is half of a character") from None


@lru_cache(maxsize=4096)  # An address is checked at intake, at routing and at sending.
def _check_address(address: str) -> None:
    try:
        if email_address(address) != address:
            raise ValueError("is not an email address in its plain spelling")
    except ValueError as error:
        raise InvalidField("to", str(error)) from None


@lru_cache(maxsize=16)
def reply_to_header(text: str) -> str:
    """Return a message's `reply_to` as a header's value. Raises `InvalidField`."""
    try:
        return read_mailbox("reply_to", text).header
    except ValueError as error:
        raise InvalidField("reply_to", str(error).removeprefix("reply_to: ")) from None


class MailComposer:
    """Builds emails with one provider's From header, and by default its Reply-To."""

    def __init__(self, sender: str, reply_to: str | None) -> None:
        self.address, header = read_mailbox("sender", sender)
        self.domain = self.address.partition("@")[2]
        self._headers = f"From: {header}\r\nMIME-Version: 1.0\r\nAuto-Submitted: auto-generated\r\n"
        self._reply_to = None if reply_to is None else read_mailbox("reply_to", reply_to).header

    def message_id(self, delivery: Delivery) -> str:
        """Return the Message-ID. Every attempt has the same, so a mailbox can drop a repeat."""
        return f"{delivery.message.id}.{delivery.id:x}@{self.domain}"

    def write(
        self, delivery: Delivery, now: float, files: Sequence[tuple[Attachment, bytes]] = ()
    ) -> bytes:
        """Return the email as bytes, ready for DATA: lines end in CRLF, and none starts with a dot.

        `files` has each attachment with its `base64_lines`. Raises `InvalidField` if the address
        or content is invalid.
        """
        content = delivery.message.content
        check(delivery.address, content)
        headers = (
            f"{self._headers}To: {delivery.address}\r\nDate: {_date(int(now))}\r\n"
            f"Message-ID: <{self.message_id(delivery)}>\r\n"
            f"{MESSAGE_ID_HEADER}: {delivery.message.id}\r\n"
        )
        if reply_to := reply_to_header(content.reply_to) if content.reply_to else self._reply_to:
            headers += f"Reply-To: {reply_to}\r\n"
        if content.unsubscribe_url:
            headers += (
                f"List-Unsubscribe: <{content.unsubscribe_url}>\r\n"
                "List-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n"
            )
        body = mime_body(content.body, content.html, files)
        return b"".join((headers.encode(), _subject(content.title or ""), *body))


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


@lru_cache(maxsize=16)
def _subject(title: str) -> bytes:
    line = _BREAKS.sub(" ", title).strip()
    if not line:
        return b""
    if _is_plain_subject(line):
        return b"Subject: %s\r\n" % line.encode()
    words = [b"=?utf-8?b?%s?=" % b64encode(p) for p in _SUBJECT_PIECES.findall(line.encode())]
    return b"Subject: %s\r\n" % b"\r\n ".join(words)
