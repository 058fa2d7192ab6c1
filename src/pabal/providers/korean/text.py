"""What a Korean text message can hold. Carriers count and carry bytes of EUC-KR."""

import re
from typing import Literal
from unicodedata import name

from pabal.domain.messages import Content, InvalidField
from pabal.infra.unicode import composed, is_invisible, visible

SMS_BYTES = 90
LMS_BYTES = 2000
SUBJECT_BYTES = 40

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_BREAK = re.compile(r"[\t\n\r]")
_SUBSTITUTES = {
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F], " "),
    **dict.fromkeys([0x2028, 0x2029], "\n"),
    **dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFEFF]),  # They only say where lines may break.
    ord("\N{WON SIGN}"): "\N{FULLWIDTH WON SIGN}",
}
_is_plain = re.compile("[\x00-\x7f가-힣]*").fullmatch


def normalized(text: str) -> str:
    """Respell text, without changing how it reads, so that EUC-KR can carry it if possible.

    Unusual spaces become plain ones, the won sign becomes EUC-KR's, and invisible marks are
    removed. A text that needs Unicode anyway keeps its joiners and direction marks, since they
    shape emoji and scripts such as Persian.
    """
    if _is_plain(text):
        return text
    text = composed(text.translate(_SUBSTITUTES))
    if _length(text) is not None:
        return text
    stripped = composed(visible(text))
    return text if _length(stripped) is None else stripped


def byte_length(field: str, text: str) -> int:
    """Return the length of text in EUC-KR. Raises `InvalidField`, naming a character it lacks."""
    length = _length(text)
    if length is None:
        unsupported = (character for character in dict.fromkeys(text) if _length(character) is None)
        offender = min(
            unsupported, key=is_invisible
        )  # One that the sender can see, if there is one.
        raise _refused(field, offender, "a Korean text message (EUC-KR)")
    return length


def kind_of(content: Content) -> Literal["SMS", "LMS"]:
    """Return SMS if the content fits one, or else the costlier LMS.

    Raises `InvalidField` if neither can carry it.
    """
    if not content.body or content.body.isspace():
        raise InvalidField("body", "is required in a text message")
    length = _within("body", content.body, LMS_BYTES, "a long text message")
    title = subject(content)
    if title is None:
        return "SMS" if length <= SMS_BYTES else "LMS"
    if found := _BREAK.search(title):
        raise _refused("title", found[0], "a subject")
    _within("title", title, SUBJECT_BYTES, "a subject")
    return "LMS"


def subject(content: Content) -> str | None:
    """Return the title, or None if it is blank."""
    return content.title if content.title and not content.title.isspace() else None


def _length(text: str) -> int | None:
    """Return the length in EUC-KR, or None if a character cannot be sent."""
    if _CONTROL.search(text):
        return None
    if text.isascii():
        return len(text)
    try:
        length = len(text.encode("euc_kr"))
    except UnicodeEncodeError:
        return None
    # The codec does not fail on a syllable that EUC-KR lacks, such as 똠: it spells it in 8 bytes.
    return length if length == 2 * len(text) - len(text.encode("ascii", "ignore")) else None


def _within(field: str, text: str, limit: int, holder: str) -> int:
    length = byte_length(field, text)
    if length > limit:
        reason = f"is {length:,} bytes in EUC-KR, where Hangul counts 2; {holder} holds {limit:,}"
        raise InvalidField(field, reason)
    return length


def _refused(field: str, character: str, holder: str) -> InvalidField:
    shown = character if character.isprintable() else name(character, "unprintable").lower()
    reason = f"contains U+{ord(character):04X} ({shown}), which {holder} cannot carry"
    return InvalidField(field, reason)
