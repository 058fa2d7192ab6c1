"""The APNs adapter, which also renews its provider token and its connections."""

from math import inf
from time import monotonic, time

import jwt

from pabal.domain.messages import Content, Delivery
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers import credentials
from pabal.providers.apns import answers, request
from pabal.providers.apns.settings import ApnsSettings, read_key
from pabal.providers.http import Transport
from pabal.providers.push import apple
from pabal.providers.push.content import BUILD_ERRORS, unsendable
from pabal.providers.push.prebuilt import PrebuiltRequests
from pabal.providers.single_flight import SingleFlightRefresh
from pabal.providers.vendor import PushAdapter

TOKEN_LIFE = 50 * 60
"""Apple refuses a token after an hour."""
LEAST_TOKEN_LIFE = 20 * 60
"""Apple refuses a connection that changes its token sooner."""
RECONNECT_INTERVAL = 30

_SENT = Verdict.SENT
_BAD_TOKEN = Outcome(Verdict.PERMANENT, "invalid_address")
_ABOUT_THE_CONNECTION = ("IdleTimeout", "Shutdown", "TooManyProviderTokenUpdates")
_ABOUT_THE_TOPIC = ("BadDeviceToken", "BadTopic", "DeviceTokenNotForTopic", "TopicDisallowed")


class Apns(PushAdapter[ApnsSettings]):
    """Sends each push in a request of its own, over shared HTTP/2 connections."""

    settings_type = ApnsSettings
    device_kind = "apns"
    runs_inline = True

    def __init__(self, name: str, settings: ApnsSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        self.scope = f"{settings.environment}/{settings.bundle_id}"
        self._key = read_key(settings.key_file)
        credentials.check_ca_file(settings.ca_file)
        self._transport = Transport(settings.origin, settings.ca_file)
        self._requests = PrebuiltRequests(
            lambda like, _: request.prebuild(like, settings.bundle_id)
        )
        self._signed_at = -inf
        self._reconnected_at = -inf
        self._new_token = SingleFlightRefresh(self._reconnect_and_sign, cooldown=LEAST_TOKEN_LIFE)
        self._new_connection = SingleFlightRefresh(
            self._transport.reconnect, cooldown=RECONNECT_INTERVAL
        )

    @staticmethod
    def check_content(content: Content) -> None:
        request.build_body(content)

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        message = delivery.message
        if not (request.is_token(delivery.address) and message.id.isalnum()):
            return _BAD_TOKEN
        try:
            shared = self._requests.get(message)
        except BUILD_ERRORS as error:
            return unsendable(error)
        body, fields, apns_id = shared.for_delivery(delivery)
        # Apple checks a token's age against the wall clock, which can be set back.
        if not -60 < time() - self._signed_at < TOKEN_LIFE:
            self._sign()
        token_round, connection_round = self._new_token.round, self._new_connection.round
        answer = await self._transport.post(
            "/3/device/" + delivery.address,
            body,
            monotonic() + time_limit,
            message.expires_at,
            fields=fields,
        )
        if isinstance(answer, Outcome):
            return answer
        if answer.status != 200 or answer.body:
            return self._handle_refusal(
                answers.classify(answer, time()), shared.kind, token_round, connection_round
            )
        self._new_token.accepted(token_round)
        self._new_connection.accepted(connection_round)
        return Outcome(_SENT, None, apns_id)

    async def close(self) -> None:
        self._transport.close()

    def _handle_refusal(
        self, outcome: Outcome, kind: str, token_round: int, connection_round: int
    ) -> Outcome:
        """Renew the token or the connections if a refusal calls for it, and return the outcome."""
        code, now = outcome.code, monotonic()
        if code == "ExpiredProviderToken":
            return self._new_token.refused(token_round, code, now)
        if code == "UnrelatedKeyIdInToken":
            return self._new_connection.refused(connection_round, code, now)
        if code in _ABOUT_THE_TOPIC and apple.TOPIC_SUFFIXES[kind]:
            # The caller's push type chose this topic, so neither token nor settings are at fault.
            return Outcome(Verdict.PERMANENT, code)
        # A connection keeps the rights it began with, so a fixed account needs new connections.
        stale = outcome.verdict is Verdict.ACCOUNT or code in _ABOUT_THE_CONNECTION
        if stale and now - self._reconnected_at > RECONNECT_INTERVAL:
            self._reconnected_at = now
            self._transport.reconnect()
        return outcome

    def _reconnect_and_sign(self) -> None:
        self._transport.reconnect()
        self._sign()

    def _sign(self) -> None:
        """Sign a new provider token, and replace connections too young to change theirs."""
        settings = self.settings
        self._signed_at = time()
        claims = {"iss": settings.team_id, "iat": int(self._signed_at)}
        token = jwt.encode(claims, self._key, "ES256", {"kid": settings.key_id, "typ": None})
        self._transport.headers = [
            f"authorization: bearer {token}".encode(),
            b"content-type: application/json",
            b"accept:",
        ]
        self._transport.reconnect(younger_than=LEAST_TOKEN_LIFE)
