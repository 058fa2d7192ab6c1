"""What NHN Cloud's two products do alike."""

from abc import ABC, abstractmethod
from time import time
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from msgspec.json import encode

from pabal.domain.messages import AD_LABEL, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Ticket
from pabal.providers.http import Transport
from pabal.providers.korean.content import unfit
from pabal.providers.korean.reading import Json
from pabal.providers.nhn import answers, reports
from pabal.providers.nhn.codes import Codes
from pabal.providers.nhn.settings import NhnSettings
from pabal.providers.request_batcher import RequestBatch, RequestBatcher


class Common(NamedTuple):
    """What all the recipients of one request must have in common."""

    kind: str
    fields: tuple[tuple[str, str | None], ...]
    alone: str | None = None
    """The ticket of a delivery that must not share its request."""
    advertises: bool = False


class Product(ABC):
    origin: ClassVar[str]
    paths: ClassVar[dict[str, str]]
    """For each kind of message, with `{}` for the app key. It serves to send and to search."""
    ad_paths: ClassVar[dict[str, str]] = {}
    """Where advertisements are sent instead. They are listed with the others."""
    codes: ClassVar[Codes]
    time_format: ClassVar[str]

    def __init__(self, name: str, settings: NhnSettings, app_key: str, secret_key: str) -> None:
        self._name = name
        self._settings = settings
        self._app_key = quote(app_key, "")
        self._paths, self._ad_paths = (
            {kind: path.format(self._app_key) for kind, path in paths.items()}
            for paths in (self.paths, self.paths | self.ad_paths)
        )
        self._transport = Transport(settings.url or self.origin, settings.ca_file)
        self._transport.headers = [
            f"x-secret-key: {secret_key}".encode(),
            b"content-type: application/json;charset=UTF-8",
            b"expect:",
        ]
        self._gatherer = RequestBatcher(self._call)
        self.search = reports.Search(self._transport, self._paths, self.codes, self.time_format)

    @abstractmethod
    def parts(self, address: str, content: Content) -> tuple[Common, Json]:
        """What is said once in a request, and what for each recipient. Raises `InvalidField`."""

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        return await self._join(delivery, time_limit, alone=False)

    async def close(self) -> None:
        self._transport.close()
        await self._gatherer.close()

    async def _join(self, delivery: Delivery, time_limit: float, alone: bool) -> Outcome:
        message, ticket = delivery.message, str(Ticket.of(delivery))
        try:
            common, recipient = self.parts(delivery.address, message.content)
            entry = encode(recipient | {"recipientGroupingKey": ticket})
        except (InvalidField, UnicodeError) as error:
            return unfit(error)
        if alone:
            common = common._replace(alone=ticket)
        if message.lane == "ad" and (message.content.body or "").startswith(AD_LABEL):
            common = common._replace(advertises=True)
        return await self._gatherer.send(common, ticket, delivery, entry, time_limit)

    def _headers(self, batch: RequestBatch) -> list[bytes]:
        return []

    async def _call(self, common: Common, batch: RequestBatch) -> Outcome | list[Outcome]:
        slot = reports.slot_at(time())
        body = {**dict(common.fields), "senderGroupingKey": slot, "recipientList": batch.entries()}
        path = (self._ad_paths if common.advertises else self._paths)[common.kind]
        answer = await batch.post(self._transport, path, encode(body), self._headers(batch))
        if isinstance(answer, Outcome):
            return answer
        return answers.classify(
            answer,
            self.codes,
            [member.ticket for member in batch.members],
            lambda request_id: str(reports.Reference(request_id, common.kind, slot)),
        )
