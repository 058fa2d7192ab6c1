"""Writes the dead letters of refused records, each with the error that the API would give."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import DecodeError, Struct, json

from pabal.channels.recipients import Party, RecipientParser
from pabal.consumer.record import dead_letter, dead_letter_stub
from pabal.dead_letters.refusals import REFUSAL_HEADER, Refusal
from pabal.domain.messages import DEFAULT_APP, InvalidField
from pabal.framework.topics import Topics
from pabal.infra.json_documents import has_too_many_values
from pabal.infra.problem_body import ProblemBody
from pabal.infra.sql.columns import digest
from pabal.ingest.records import RequestRecord
from pabal.log import Log, Produce, RecordRefused
from pabal.settings import Settings

_LONGEST_LABEL = 255


class _Outline(Struct):
    """The parts of a request that name it and its recipient, whatever else is wrong with it."""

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
        """Return once all are durable. A record too large to copy keeps only its error."""
        pairs = [(each.record, self._refusal(each, error)) for each, error in refused]
        copies = [_with(dead_letter(r, self._topic, why.cause), why) for r, why in pairs]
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
        refusal = Refusal(
            error,
            reference[:_LONGEST_LABEL] if isinstance(reference, str) else None,
            key and key.encode("latin-1").decode(errors="replace")[:_LONGEST_LABEL],
        )
        # So that erasing the first recipient erases the dead letter too.
        with suppress(InvalidField):
            if isinstance(outline.to, list) and outline.to and isinstance(outline.app, str):
                kind, name = self._recipients.party(_party(outline.to[0]))
                if kind == "user":
                    refusal.user_digest = digest(outline.app, name)
                else:
                    refusal.address_digest = digest(outline.app, name)
        return refusal


def _outline(value: bytes) -> _Outline:
    with suppress(DecodeError, UnicodeDecodeError, RecursionError):
        if not has_too_many_values(value):
            return json.decode(value, type=_Outline)
    return _Outline()


def _party(recipient: object) -> Party:
    given = recipient if isinstance(recipient, dict) else {}
    fields = {name: given.get(name) for name in Party.__struct_fields__}
    return Party(**{name: text for name, text in fields.items() if isinstance(text, str)})


def _with(letter: Produce, refusal: Refusal) -> Produce:
    letter.headers = [*(letter.headers or ()), (REFUSAL_HEADER, json.encode(refusal))]
    return letter
