"""Normalises Unicode text, so that what looks the same compares the same."""

import re
from unicodedata import category, is_normalized, normalize

# `normalize` takes a time that grows with the square of a run of combining marks: over a minute
# for one body. No language has so many in a row, and other signs lose nothing by being parted.
_LONG_RUN = re.compile(r"([^\w\x00-\x7f]{32})")

# Drawn as nothing or as a blank, though not in Unicode's category of format characters: the
# grapheme joiner, Hangul fillers, the blank Braille pattern and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u3164\uffa0\u2800\ufe00-\ufe0f]")
_LINE_BREAKS = re.compile("[\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")


def is_invisible(character: str) -> bool:
    """Return whether readers cannot see this character, such as a zero-width space."""
    return category(character) == "Cf" or bool(_BLANK.match(character))


def visible(text: str) -> str:
    """Return the text without the invisible characters that copying from a screen can add."""
    return text.translate(dict.fromkeys(map(ord, filter(is_invisible, set(text)))))


def composed(text: str) -> str:
    """Return the text in NFC. macOS writes Hangul as separate letters, which EUC-KR lacks."""
    if is_normalized("NFC", text):
        return text
    return "".join(normalize("NFC", piece) for piece in _LONG_RUN.split(text))


def one_line(text: str) -> str:
    """Replace each run of line breaks with a space."""
    return _LINE_BREAKS.sub(" ", text)
