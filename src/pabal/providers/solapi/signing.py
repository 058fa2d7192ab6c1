"""Solapi's proof of who is calling."""

import hmac
from secrets import token_hex
from time import gmtime, strftime, time

from pabal.providers.solapi.settings import SolapiSettings


def iso_time(moment: float) -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(moment))


def signed_headers(settings: SolapiSettings) -> list[bytes]:
    """Good for one request: Solapi refuses a signature that it has seen."""
    date, salt = iso_time(time()), token_hex(16)
    signature = hmac.digest(settings.api_secret.encode(), (date + salt).encode(), "sha256").hex()
    proof = f"apiKey={settings.api_key}, date={date}, salt={salt}, signature={signature}"
    return [f"authorization: HMAC-SHA256 {proof}".encode()]
