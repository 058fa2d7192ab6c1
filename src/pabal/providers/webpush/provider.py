"""The Web Push adapter, which has separate connections for each push service."""

from dataclasses import dataclass
from time import monotonic, time

from pabal.domain.messages import Content, Delivery, InvalidField, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.subscriptions import Subscription, device_identity
from pabal.providers import credentials
from pabal.providers.http import Transport
from pabal.providers.push import web
from pabal.providers.push.content import BUILD_ERRORS, unsendable
from pabal.providers.vendor import PushAdapter
from pabal.providers.webpush import answers, payload, vapid
from pabal.providers.webpush.bulkhead import Bulkhead
from pabal.providers.webpush.settings import WebPushSettings

MAX_TTL = 28 * 86_400
MAX_ORIGINS = 128
"""Past this many, idle origins are closed. Browsers choose the hosts that a wildcard covers."""

_ANY_MESSAGE_ID = "0" * 32
_CONTENT_HEADERS = b"content-encoding: aes128gcm", b"content-type: application/octet-stream"
_BAD_SUBSCRIPTION = Outcome(Verdict.PERMANENT, "invalid_address")
_HOST_NOT_ALLOWED = Outcome(Verdict.PERMANENT, "host_not_allowed")
_SERVICE_SLOW = Outcome(Verdict.RETRY, "push_service_slow", recipient_only=True)


@dataclass(slots=True)
class _PushOrigin:
    transport: Transport
    token: vapid.VapidToken
    calls: int = 0


class WebPush(PushAdapter[WebPushSettings]):
    """Encrypts each push for its browser, and posts it to the subscription's endpoint."""

    settings_type = WebPushSettings
    device_kind = "webpush"
    runs_inline = True

    def __init__(self, name: str, settings: WebPushSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        self._key = vapid.read_key(settings.key_file)
        credentials.check_ca_file(settings.ca_file)
        self.scope = vapid.public_key(self._key)
        self._origins: dict[str, _PushOrigin] = {}
        self._bulkheads = {
            service: Bulkhead(settings.service_concurrency) for service in settings.allowed_hosts
        }

    @staticmethod
    def check_content(content: Content) -> None:
        payload.build(content, _ANY_MESSAGE_ID)

    @staticmethod
    def check_token(settings: WebPushSettings, token: str) -> None:
        host, _ = _host_and_path(device_identity(token))
        if settings.service_of(host) is None:
            reason = f"{host} is not among the push services in the provider's allowed_hosts"
            raise InvalidField("webpush", reason, "host_not_allowed")

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        deadline = monotonic() + time_limit
        try:
            subscription = Subscription.from_token(delivery.address)
        except ValueError:
            return _BAD_SUBSCRIPTION
        host, _ = _host_and_path(subscription.endpoint)
        if (service := self.settings.service_of(host)) is None:
            return _HOST_NOT_ALLOWED
        bulkhead = self._bulkheads[service]
        if not await bulkhead.acquire(time_limit / 4):
            return _SERVICE_SLOW
        began = monotonic()
        try:
            return await self._post(delivery.message, subscription, deadline)
        finally:
            bulkhead.release(monotonic() - began)

    async def close(self) -> None:
        for origin in self._origins.values():
            origin.transport.close()

    async def _post(self, message: Message, subscription: Subscription, deadline: float) -> Outcome:
        try:
            body = payload.encrypt(payload.build(message.content, message.id), subscription)
        except BUILD_ERRORS as error:
            return unsendable(error)
        host, path = _host_and_path(subscription.endpoint)
        origin, now = self._origin(host), time()
        ttl = min(max(0, int(message.expires_at - now)), MAX_TTL)
        headers = [
            origin.token.header(now),
            *_CONTENT_HEADERS,
            *(f"{name}: {value}".encode() for name, value in web.headers(message, ttl).items()),
        ]
        origin.calls += 1
        try:
            answer = await origin.transport.post(path, body, deadline, message.expires_at, headers)
        finally:
            origin.calls -= 1
        return answer if isinstance(answer, Outcome) else answers.classify(answer, time())

    def _origin(self, host: str) -> _PushOrigin:
        """Return a host's connections and token, making them on first use."""
        if host not in self._origins:
            if len(self._origins) >= MAX_ORIGINS:
                for idle in [name for name, each in self._origins.items() if not each.calls]:
                    self._origins.pop(idle).transport.close()
            url = f"https://{host}"
            self._origins[host] = _PushOrigin(
                Transport(url, self.settings.ca_file),
                vapid.VapidToken(self._key, self.settings.subject, url),
            )
        return self._origins[host]


def _host_and_path(endpoint: str) -> tuple[str, str]:
    host, _, path = endpoint.removeprefix("https://").partition("/")
    return host, f"/{path}"
