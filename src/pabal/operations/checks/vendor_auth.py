"""Tries a vendor's credentials without sending. Each function returns the failure, or None."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from time import monotonic, time
from typing import Any

import aiosmtplib

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.fcm.settings import FcmSettings, read_service_account
from pabal.providers.fcm.sign_in import SignIn
from pabal.providers.http import Response, Transport
from pabal.providers.smtp.settings import SmtpSettings
from pabal.providers.solapi import answers as solapi_answers
from pabal.providers.solapi.provider import ORIGIN as SOLAPI_ORIGIN
from pabal.providers.solapi.settings import SolapiSettings
from pabal.providers.solapi.signing import signed_headers
from pabal.providers.twilio import answers as twilio_answers
from pabal.providers.twilio.settings import TwilioSettings

TIME_LIMIT = 5.0


async def _fcm(settings: FcmSettings) -> Outcome | None:
    account = read_service_account(settings.credentials_file)
    sign_in = SignIn(account, settings.ca_file, on_token=lambda _: None)
    try:
        return await sign_in.ensure(monotonic() + TIME_LIMIT)
    finally:
        await sign_in.close()


async def _solapi(settings: SolapiSettings) -> Outcome | None:
    origin, path = settings.url or SOLAPI_ORIGIN, "/messages/v4/list?limit=1"
    answer = await _refusal(origin, settings.ca_file, path, signed_headers(settings))
    if not isinstance(answer, Response):
        return answer
    outcome = solapi_answers.classify(answer, {})
    return outcome if isinstance(outcome, Outcome) else None


async def _twilio(settings: TwilioSettings) -> Outcome | None:
    path, headers = f"{settings.messages_path}.json?PageSize=1", [settings.authorization_header()]
    answer = await _refusal(settings.origin, settings.ca_file, path, headers)
    return twilio_answers.classify(answer, time()) if isinstance(answer, Response) else answer


async def _refusal(
    origin: str, ca_file: Path | None, path: str, headers: list[bytes]
) -> Response | Outcome | None:
    with closing(Transport(origin, ca_file)) as transport:
        answer = await transport.get(path, monotonic() + TIME_LIMIT, headers)
    return None if isinstance(answer, Response) and answer.status == 200 else answer


async def _smtp(settings: SmtpSettings) -> Outcome | None:
    client = aiosmtplib.SMTP(
        hostname=settings.host,
        port=settings.port,
        username=settings.username,
        password=settings.password,
        local_hostname="localhost",
        use_tls=settings.security == "tls",
        start_tls=settings.security == "starttls",
        tls_context=settings.tls_context(),
    )
    try:
        with closing(client):
            async with asyncio.timeout(TIME_LIMIT):
                await client.connect()
                await client.quit()
    except aiosmtplib.SMTPAuthenticationError as error:
        return Outcome(Verdict.ACCOUNT, str(error.code))
    except (aiosmtplib.SMTPException, OSError) as error:
        # Not its text, in which a server may quote what it was told.
        return Outcome(Verdict.RETRY, type(error.__cause__ or error).__name__)
    return None


SIGN_INS: dict[type, Callable[[Any], Awaitable[Outcome | None]]] = {
    FcmSettings: _fcm,
    SolapiSettings: _solapi,
    TwilioSettings: _twilio,
    SmtpSettings: _smtp,
}
