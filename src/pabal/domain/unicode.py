"""One spelling for text that can be spelt in several."""

import re
from unicodedata import is_normalized, normalize

# `normalize` takes a time that grows with the square of a run of combining marks: over a minute
# for one body. No language has so many in a row, and other signs lose nothing by being parted.
_LONG_RUN = re.compile(r"([^\w\x00-\x7f]{32})")


def composed(text: str) -> str:
    """In NFC. Macs write Hangul as separate letters, which EUC-KR lacks."""
    if is_normalized("NFC", text):
        return text
    return "".join(normalize("NFC", piece) for piece in _LONG_RUN.split(text))
