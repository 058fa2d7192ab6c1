"""The FCM adapter."""

from time import monotonic, time

from pabal.domain.messages import Content, Delivery
from pabal.domain.outcomes import Outcome
from pabal.providers import credentials
from pabal.providers.fcm import answers, request
from pabal.providers.fcm.settings import FcmSettings, read_service_account
from pabal.providers.fcm.sign_in import LONGEST_PAUSE, SignIn
from pabal.providers.http import Transport
from pabal.providers.push.content import BUILD_ERRORS, unsendable
from pabal.providers.single_flight import SingleFlightRefresh
from pabal.providers.vendor import PushAdapter


class Fcm(PushAdapter[FcmSettings]):
    """Sends each push in a request of its own, over shared HTTP/2 connections."""

    settings_type = FcmSettings
    device_kind = "fcm"
    runs_inline = True

    def __init__(self, name: str, settings: FcmSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        account = read_service_account(settings.credentials_file)
        credentials.check_ca_file(settings.ca_file)
        self.scope = account.project_id
        self._path = f"/v1/projects/{account.project_id}/messages:send"
        self._transport = Transport(settings.origin, settings.ca_file)
        self._sign_in = SignIn(account, settings.ca_file, self._use_token)
        self._new_token = SingleFlightRefresh(self._sign_in.discard, cooldown=LONGEST_PAUSE)

    @staticmethod
    def check_content(content: Content) -> None:
        request.check_content(content)

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        began = monotonic()
        deadline, sign_in = began + time_limit, self._sign_in
        if began >= sign_in.renew_at and (failure := await sign_in.ensure(began + time_limit / 2)):
            return failure
        try:
            body = request.build_body(delivery, time())
        except BUILD_ERRORS as error:
            return unsendable(error)
        token_round = self._new_token.round
        answer = await self._transport.post(self._path, body, deadline, delivery.message.expires_at)
        if isinstance(answer, Outcome):
            return answer
        outcome = answers.classify(answer, time())
        if outcome.verdict is answers.SENT:
            self._new_token.accepted(token_round)
        elif outcome.code == answers.UNAUTHENTICATED:
            return self._new_token.refused(token_round, outcome.code, monotonic())
        return outcome

    async def close(self) -> None:
        self._transport.close()
        await self._sign_in.close()

    def _use_token(self, token: str) -> None:
        self._transport.headers = [
            f"authorization: Bearer {token}".encode(),
            b"content-type: application/json",
            b"accept:",
        ]
