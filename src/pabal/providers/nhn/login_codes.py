"""Recognises login codes, which NHN Cloud sends ahead of other traffic through its auth routes."""

import re

from pabal.domain.messages import Message

AUTH = "AUTH"
"""The kind of message that is sent, and listed, at a product's auth path."""

# The auth routes refuse a text with none of these words. "Author" would pass, but is no login.
_has_auth_word = re.compile(
    r"auth(?!or(?!i[sz]))|password|verif|にんしょう|認証|비밀번호|인증", re.IGNORECASE | re.ASCII
).search
_has_code = re.compile(r"[0-9]{4}|[0-9]{3}[ -][0-9]{3}").search


def is_login_code(message: Message) -> bool:
    """Return whether a message is realtime, and has a code and one of NHN's auth words."""
    body = message.content.body or ""
    return message.lane == "realtime" and bool(_has_auth_word(body) and _has_code(body))
