"""Phone numbers, and the carrier that each has in the simulators' world."""

import re
from typing import Literal

Carrier = Literal["skt", "kt", "lgu"]

_KOREAN_MOBILE = re.compile(r"\+82(10[0-9]{8}|1[16-9][0-9]{7,8})")
_E164 = re.compile(r"\+[1-9][0-9]{6,14}")


def carrier_of(number: str) -> Carrier:
    """By the last digit: 0 to 4, 5 to 7, or 8 and 9."""
    last = number[-1:]
    return "skt" if last <= "4" else "kt" if last <= "7" else "lgu"


def e164(national: str, country: str = "82") -> str:
    return f"+{country}{national.removeprefix('0')}"


def is_korean(number: str) -> bool:
    return number.startswith("+82")


def takes_texts(number: str) -> bool:
    """Of a Korean number, whether it is a mobile's; of any other, whether it is well formed."""
    return bool((_KOREAN_MOBILE if is_korean(number) else _E164).fullmatch(number))
