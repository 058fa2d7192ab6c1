"""The checks on attachments, their MIME form, and how long they are stored."""

import email
import email.policy

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from pabal.attachments.rules import (
    MAX_ATTACHMENT_BYTES,
    AttachmentRequest,
    attachment_id,
    attachments_of,
)
from pabal.attachments.store import FOREVER, AttachmentStore
from pabal.domain.messages import Attachment, InvalidField
from pabal.providers.smtp.mime import base64_lines, mime_body
from pabal.providers.smtp.plain_text import plain_text_of


def file(filename="a.pdf", content=b"x", **fields):
    return AttachmentRequest(filename, content, **fields)


@pytest.mark.parametrize(
    ("files", "field"),
    [
        *(
            ([file(name)], "attachments[0].filename")
            for name in ("../a", "a\\b", "a\r\nBcc: b", "a\u202efdp.txt", "A.EXE", "a.exe.", "=?a")
        ),
        ([file(content=b"")], "attachments[0].content"),
        ([file(id=attachment_id("shop", b"x"))], "attachments[0].id"),
        ([file(content_type="multipart/mixed")], "attachments[0].content_type"),
        ([file(content_id="logo")], "attachments[0].content_id"),
        ([file("a.png", content_id="logo")] * 2, "attachments[1].content_id"),
        ([file(content=bytes(MAX_ATTACHMENT_BYTES)), file()], "attachments"),
    ],
)
def test_an_unsafe_or_oversized_file_is_refused_by_its_field(files, field):
    with pytest.raises(InvalidField) as refusal:
        attachments_of("shop", files)
    assert refusal.value.field == field


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=255), st.binary(min_size=1, max_size=300))
@example('영수증 "1월"; 50%.pdf', b"\r\n.\r\n--=_mixed--")
@example("😀" * 255, b"x")
def test_any_accepted_name_and_content_survive_mime(name, content):
    try:
        [attachment] = attachments_of("shop", [file(name, content)])
    except InvalidField:
        assume(False)
    raw = b"".join(mime_body("Hi", None, [(attachment, base64_lines(content))]))
    assert max(map(len, raw.split(b"\r\n"))) <= 100
    [part] = email.message_from_bytes(raw, policy=email.policy.strict).iter_attachments()
    assert part["content-disposition"].params["filename"] == attachment.filename
    assert part.get_payload(decode=True) == content


def test_the_text_part_has_the_words_and_links_and_no_markup():
    html = (
        "<html><head><title>T</title><style>p {color: red}</style></head><body><!-- c -->"
        "<h1>영수증</h1><table><tr><td>치킨 &amp; 콜라</td><td>2</td></tr>"
        "<tr><td>합계</td></tr></table>"
        '<p><a href="https://shop.example/1">Track it</a></p><script>x()</script></body></html>'
    )
    lines = ["영수증", "치킨 & 콜라 2", "합계", "Track it <https://shop.example/1>"]
    assert list(filter(None, plain_text_of(html).splitlines())) == lines


@pytest.mark.parametrize(
    "html", [" ", "<!-- -->", "<div>" * 40_000 + "x", '<a href="http://\x01">\x00', "<?xml ?>"]
)
def test_odd_html_still_makes_an_email(html):
    assert b"text/html" in b"".join(mime_body(None, html))


async def test_a_file_is_stored_once_and_lasts_as_long_as_its_last_user(store):
    files, day = AttachmentStore(store.database), 86_400
    once, pinned = (Attachment(attachment_id("shop", c), "a", "a/b") for c in (b"1", b"2"))
    await files.keep("shop", {once.id: b"1"}, day)
    await files.keep("shop", {once.id: None}, 30 * day)
    await files.keep("shop", {once.id: b"1"}, 2 * day)
    await files.keep("shop", {pinned.id: b"2"}, FOREVER)
    with pytest.raises(InvalidField, match="no file"):
        await files.keep("blog", {once.id: None}, 99 * day)

    await store.delete_expired(30 * day + 60)
    assert await files.read(once) == b"1"
    await store.delete_expired(31 * day)
    with pytest.raises(FileNotFoundError):
        await files.read(once)
    assert await files.read(pinned) == b"2"
