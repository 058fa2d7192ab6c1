"""Phone numbers, and the carrier that each has in the simulators' world."""

import re
from typing import Literal

Carrier = Literal["skt", "kt", "lgu"]

_KOREAN_MOBILE = re.compile(r"\+82(10[0-9]{8}|1[16-9][0-9]{7,8})")
_E164 = re.compile(r"\+[1-9][0-9]{6,14}")


def carrier_of(number: str) -> Carrier:
    """Return a number's simulated carrier by its last digit: 0-4 skt, 5-7 kt, 8-9 lgu."""
    last = number[-1:]
    return "skt" if last <= "4" else "kt" if last <= "7" else "lgu"


def e164(national: str, country: str = "82") -> str:
    return f"+{country}{national.removeprefix('0')}"


def is_korean(number: str) -> bool:
    return number.startswith("+82")


def can_receive_texts(number: str) -> bool:
    """Return whether a Korean number is a mobile's, or any other is valid E.164."""
    return bool((_KOREAN_MOBILE if is_korean(number) else _E164).fullmatch(number))
