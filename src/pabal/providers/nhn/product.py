"""The base class of NHN Cloud's SMS and AlimTalk products: batching, sending and searching."""

from abc import ABC, abstractmethod
from time import time
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from msgspec.json import encode

from pabal.domain.messages import AD_LABEL, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Ticket
from pabal.providers.http import Transport
from pabal.providers.korean.content import unsupported_outcome
from pabal.providers.korean.reading import Json
from pabal.providers.nhn import answers, reports
from pabal.providers.nhn.codes import CodeTables
from pabal.providers.nhn.login_codes import AUTH, is_login_code
from pabal.providers.nhn.settings import NhnSettings
from pabal.providers.request_batcher import RequestBatch, RequestBatcher


class SharedFields(NamedTuple):
    """The fields that a request states once. Deliveries are batched only if theirs are equal."""

    kind: str
    fields: tuple[tuple[str, str | None], ...]
    alone: str | None = None
    """The ticket of a delivery that must not share its request."""
    variant: str | None = None
    """Selects one of the product's `other_paths`."""


class NhnProduct(ABC):
    """One NHN Cloud product, with its own keys, connections and request batcher."""

    origin: ClassVar[str]
    paths: ClassVar[dict[str, str]]
    """For each kind of message, with `{}` for the app key. It serves to send and to search."""
    other_paths: ClassVar[dict[tuple[str, str], str]] = {}
    """By kind and variant, where some are sent instead. They are listed with their kind."""
    codes: ClassVar[CodeTables]
    time_format: ClassVar[str]

    def __init__(self, name: str, settings: NhnSettings, app_key: str, secret_key: str) -> None:
        self._name = name
        self._settings = settings
        self._app_key = quote(app_key, "")
        self._paths = {kind: path.format(self._app_key) for kind, path in self.paths.items()}
        self._other_paths = {
            key: path.format(self._app_key) for key, path in self.other_paths.items()
        }
        self._transport = Transport(settings.url or self.origin, settings.ca_file)
        self._transport.headers = [
            f"x-secret-key: {secret_key}".encode(),
            b"content-type: application/json;charset=UTF-8",
        ]
        self._batcher = RequestBatcher(self._post_batch)
        self.search = reports.SentMessageSearch(
            self._transport, self._paths, self.codes, self.time_format
        )

    @abstractmethod
    def parts(self, address: str, content: Content) -> tuple[SharedFields, Json]:
        """Return a message's request-wide fields, and its entry in the list of recipients.

        Raises `InvalidField` if the product cannot carry the message.
        """

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        return await self._send_in_batch(delivery, time_limit, alone=False)

    async def close(self) -> None:
        self._transport.close()
        await self._batcher.close()

    async def _send_in_batch(self, delivery: Delivery, time_limit: float, alone: bool) -> Outcome:
        """Send a delivery in a batch with others like it, or by itself if `alone`."""
        message, ticket = delivery.message, str(Ticket.of(delivery))
        try:
            shared, recipient = self.parts(delivery.address, message.content)
            entry = encode(recipient | {"recipientGroupingKey": ticket})
        except (InvalidField, UnicodeError) as error:
            return unsupported_outcome(error)
        if alone:
            shared = shared._replace(alone=ticket)
        if message.lane == "ad" and (message.content.body or "").startswith(AD_LABEL):
            shared = shared._replace(variant="ad")
        elif shared.kind != "LMS" and is_login_code(message):  # There is no auth route for LMS.
            shared = shared._replace(kind=AUTH)
        return await self._batcher.send(shared, ticket, delivery, entry, time_limit)

    def _headers(self, batch: RequestBatch) -> list[bytes]:
        """Return any extra HTTP headers for this batch's request."""
        return []

    async def _post_batch(
        self, shared: SharedFields, batch: RequestBatch
    ) -> Outcome | list[Outcome]:
        slot = reports.slot_at(time())
        body = {**dict(shared.fields), "senderGroupingKey": slot, "recipientList": batch.entries()}
        path = self._other_paths.get((shared.kind, shared.variant or ""), self._paths[shared.kind])
        answer = await batch.post(self._transport, path, encode(body), self._headers(batch))
        if isinstance(answer, Outcome):
            return answer
        return answers.classify(
            answer,
            self.codes,
            [member.ticket for member in batch.members],
            lambda request_id: str(reports.MessageLocator(request_id, shared.kind, slot)),
        )
