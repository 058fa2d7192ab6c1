"""Writes the dead letters of refused records, each with the error that the API would give."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from msgspec import DecodeError, Struct, json

from pabal.channels.recipients import RecipientParser
from pabal.consumer.record import dead_letter, dead_letter_stub
from pabal.dead_letters.refusals import REFUSAL_HEADER, Refusal
from pabal.delivery.intake.requests import MAX_RECIPIENTS
from pabal.domain.messages import DEFAULT_APP, InvalidField, RecipientKind
from pabal.framework.topics import Topics
from pabal.infra.json_documents import has_too_many_values
from pabal.infra.problem_body import ProblemBody
from pabal.infra.sql.columns import as_json, digest, recipient_digest
from pabal.ingest.records import RequestRecord
from pabal.log import Log, Produce, RecordRefused
from pabal.settings import Settings

_LONGEST_LABEL = 255


class _Outline(Struct):
    """The parts of a request that name it and its recipients, whatever else is wrong with it."""

    reference: object = None
    app: object = DEFAULT_APP
    to: object = None


class RefusalWriter:
    """Appends refused records to the dead-letter topic."""

    def __init__(self, settings: Settings, log: Log) -> None:
        self._topic = Topics(settings.topics.prefix).dead_letters
        self._recipients = RecipientParser(settings)
        self._log = log

    async def write(self, refused: Sequence[tuple[RequestRecord, ProblemBody]]) -> None:
        """Return once all are durable.

        A record keeps only its error if it is too large to copy, or if its recipients cannot all be
        read, since no erasure could find it.
        """
        pairs = [(each.record, self._refusal(each, error)) for each, error in refused]
        copies = []
        for record, why in pairs:
            make = dead_letter if why.recipient_digests else dead_letter_stub
            copies.append(_with(make(record, self._topic, why.cause), why))
        with suppress(RecordRefused):
            await self._log.append(copies)
            return
        for copy, (record, why) in zip(copies, pairs, strict=True):
            try:
                await self._log.append([copy])  # The dead-letters stage stores repeats once.
            except RecordRefused:
                stub = dead_letter_stub(record, self._topic, why.cause)
                await self._log.append([_with(stub, why)])

    def _refusal(self, record: RequestRecord, error: ProblemBody) -> Refusal:
        outline = _outline(record.record.value or b"")
        reference, key = outline.reference, record.headers.get("idempotency-key")
        return Refusal(
            error,
            reference[:_LONGEST_LABEL] if isinstance(reference, str) else None,
            key and key.encode("latin-1").decode(errors="replace")[:_LONGEST_LABEL],
            app_digest=digest(outline.app),
            recipient_digests=self._recipient_digests(outline),
            written_at=min(record.timestamp / 1000, time.time()),
        )

    def _recipient_digests(self, outline: _Outline) -> tuple[int, ...]:
        """Return a digest of each user and address in `to`, or none unless all can be read."""
        to = outline.to
        if not (isinstance(outline.app, str) and isinstance(to, list)) or len(to) > MAX_RECIPIENTS:
            return ()
        digests = set()
        for recipient in to:
            given = recipient if isinstance(recipient, dict) else {}
            named = [(k, given[k]) for k in get_args(RecipientKind) if given.get(k) is not None]
            if len(named) != 1:
                return ()
            kind, text = named[0]
            if kind == "webpush" and isinstance(text, dict):
                text = as_json(text)
            if not isinstance(text, str):
                return ()
            try:
                digests.add(recipient_digest(kind, self._recipients.address(kind, text)))
            except InvalidField:
                return ()
        return tuple(sorted(digests))


def _outline(value: bytes) -> _Outline:
    with suppress(DecodeError, UnicodeDecodeError, RecursionError):
        if not has_too_many_values(value):
            return json.decode(value, type=_Outline)
    return _Outline()


def _with(letter: Produce, refusal: Refusal) -> Produce:
    letter.headers = [*(letter.headers or ()), (REFUSAL_HEADER, json.encode(refusal))]
    return letter
