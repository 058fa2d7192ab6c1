"""Counts the segments into which a text is split, each of which is billed (3GPP TS 23.038)."""

_GSM_BASIC = frozenset(
    "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?"
    "¡ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
)
_GSM_EXTENDED = frozenset("\f^{}\\[~]|€")
_GSM = _GSM_BASIC | _GSM_EXTENDED


def count_segments(text: str) -> int:
    """Return how many segments carry the text.

    One segment holds 160 GSM-7 characters, or 70 UTF-16 units if any character is outside GSM-7.
    The parts of a longer text hold 153 or 67, and a character is never split between two parts.
    """
    if _GSM.issuperset(text):
        alone, in_a_part, widths = 160, 153, [1 + (each in _GSM_EXTENDED) for each in text]
    else:
        alone, in_a_part, widths = 70, 67, [1 + (each > "\uffff") for each in text]
    if sum(widths) <= alone:
        return 1
    segments, used = 1, 0
    for width in widths:
        if (used := used + width) > in_a_part:
            segments, used = segments + 1, width
    return segments
