"""Authenticates Amazon SNS's posts, and confirms subscriptions."""

import re
import time
from base64 import b64decode
from datetime import datetime
from typing import Literal

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from pabal.framework.http.problems import Problem
from pabal.providers.smtp import SmtpSettings
from pabal.providers.vendor import NotAuthentic

_TIME_LIMIT = 5.0
_OLDEST = 86_400
"""Seconds after which a post is refused, so that an old copy cannot undo an admin's removal."""
_MAX_CERTIFICATES = 32
_CERTIFICATE_PATH = r"/SimpleNotificationService-[0-9A-Za-z]{1,64}\.pem"
_SUBSCRIBE_PATH = r"/\?[!-~]+"


class SnsMessage(msgspec.Struct, frozen=True, rename="pascal"):
    """The body of a post from SNS."""

    type: Literal["Notification", "SubscriptionConfirmation", "UnsubscribeConfirmation"]
    message_id: str
    topic_arn: str
    message: str
    timestamp: str
    signature_version: Literal["1", "2"]
    signature: str
    certificate_url: str = msgspec.field(name="SigningCertURL")
    subject: str | None = None
    token: str | None = None
    subscribe_url: str | None = msgspec.field(name="SubscribeURL", default=None)

    def signed_text(self) -> bytes:
        """Return what SNS signs: these fields' names and values, one on each line."""
        fields = {
            "Message": self.message,
            "MessageId": self.message_id,
            "Subject": self.subject,
            "SubscribeURL": self.subscribe_url,
            "Timestamp": self.timestamp,
            "Token": self.token,
            "TopicArn": self.topic_arn,
            "Type": self.type,
        }
        return "".join(f"{k}\n{v}\n" for k, v in fields.items() if v is not None).encode()


class SnsVerifier:
    """Accepts posts from one provider's topics. It calls no host but that of a topic's region."""

    def __init__(self, settings: SmtpSettings) -> None:
        self._origins = {
            topic: (settings.sns_endpoint or _origin_of(topic)).rstrip("/")
            for topic in settings.sns_topics
        }
        self._keys: dict[str, rsa.RSAPublicKey] = {}

    async def verified(self, body: bytes) -> SnsMessage:
        """Return the post's message. Raises `NotAuthentic`, or a 503 if SNS cannot be reached."""
        try:
            message = msgspec.json.decode(body, type=SnsMessage)
            signature = b64decode(message.signature)
            age = time.time() - datetime.fromisoformat(message.timestamp).timestamp()
        except (msgspec.DecodeError, ValueError, RecursionError, OverflowError):
            raise NotAuthentic("This is not a signed message from Amazon SNS.") from None
        if message.topic_arn not in self._origins:
            raise NotAuthentic("The topic is not among the provider's sns_topics.")
        if abs(age) > _OLDEST:
            raise NotAuthentic("The message is over a day old.")
        key = await self._key(self._checked(message, message.certificate_url, _CERTIFICATE_PATH))
        algorithm = hashes.SHA1() if message.signature_version == "1" else hashes.SHA256()
        try:
            key.verify(signature, message.signed_text(), padding.PKCS1v15(), algorithm)
        except InvalidSignature:
            raise NotAuthentic("The signature is wrong.") from None
        return message

    async def confirm(self, message: SnsMessage) -> None:
        """Confirm the subscription that a verified message offers."""
        await _get(self._checked(message, message.subscribe_url or "", _SUBSCRIBE_PATH))

    def _checked(self, message: SnsMessage, url: str, path: str) -> str:
        if not re.fullmatch(re.escape(self._origins[message.topic_arn]) + path, url):
            raise NotAuthentic("It names a URL that is not Amazon SNS's for its topic.")
        return url

    async def _key(self, url: str) -> rsa.RSAPublicKey:
        if known := self._keys.get(url):
            return known
        try:
            key = x509.load_pem_x509_certificate(await _get(url)).public_key()
        except ValueError:
            raise NotAuthentic("Its certificate cannot be read.") from None
        if not isinstance(key, rsa.RSAPublicKey):
            raise NotAuthentic("Its certificate has no RSA key.")
        if len(self._keys) >= _MAX_CERTIFICATES:
            self._keys.clear()
        self._keys[url] = key
        return key


def _origin_of(topic: str) -> str:
    # Not any sns.*.amazonaws.com, which would include an S3 bucket named "sns".
    _, partition, _, region, *_ = topic.split(":")
    return f"https://sns.{region}.amazonaws.com{'.cn' if partition == 'aws-cn' else ''}"


async def _get(url: str) -> bytes:
    import httpx  # Only an installation that uses Amazon SNS spends memory on it.

    unavailable = Problem.try_again("sns_unavailable", "Amazon SNS cannot be reached now.")
    try:
        async with httpx.AsyncClient(timeout=_TIME_LIMIT, follow_redirects=False) as client:
            answer = await client.get(url)
    except httpx.HTTPError:
        raise unavailable from None
    if answer.is_server_error or answer.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise unavailable
    if not answer.is_success:
        raise NotAuthentic(f"Amazon SNS answered {answer.status_code} for the URL that it names.")
    return answer.content
