"""Turns the users of an audience into rows like those of a file, and those rows into messages."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.json import encode
from msgspec.structs import replace

from pabal.audiences.store import AudienceMember, AudienceStore
from pabal.campaigns.chunks import MAX_CHUNK_BYTES, Chunk, RowOutcomes, RowToSend, chunk_of
from pabal.campaigns.views import CampaignRequest, Report
from pabal.delivery.intake.contents import texts_of, variables_of
from pabal.delivery.intake.requests import Recipient
from pabal.delivery.intake.validation import Templates, Validator, ValidRequest
from pabal.domain.messages import InvalidField

_USERS_PER_WINDOW = 1000
_ENOUGH_USERS = 500
_MOST_WINDOWS = 10
_RENDERINGS_BETWEEN_YIELDS = 20
_NO_VARIABLES = b""


class UserGroup(NamedTuple):
    """Users who get the same message at the same time."""

    first: RowToSend
    """The first of them, with no row number yet."""
    outcome: ValidRequest | InvalidField
    """That user's message, or why none of them can be sent one."""
    members: list[AudienceMember]


class AudienceBatch(NamedTuple):
    groups: list[UserGroup]
    cursor: int
    """Where the next batch begins."""

    def new_refusal(self, report: Report) -> InvalidField | None:
        """Return a refusal that points to changed settings, and not to any user's attributes.

        Skipping users for such a cause would use up the audience, so the campaign must pause.
        """
        errors = [group.outcome for group in self.groups if isinstance(group.outcome, InvalidField)]
        if len(errors) < len(self.groups):
            return None
        known = {each.reason for each in report.bad_rows}
        is_new = (e for e in errors if reason_of(e) not in known and ".variables" not in e.field)
        return next(is_new, None)

    def chunk(self, last_row: int) -> Chunk:
        """Number the users on from `last_row`. A group's rows are adjacent, to share records."""
        outline = RowOutcomes()
        entries: list[RowToSend] = []
        for first, outcome, members in self.groups:
            rows = range(last_row + 1, (last_row := last_row + len(members)) + 1)
            if isinstance(outcome, InvalidField):
                outline.bad.update(dict.fromkeys(rows, reason_of(outcome)))
                continue
            outline.good.extend(rows)
            numbered = zip(rows, members, strict=True)
            entries += [replace(first, row=row, to=member.user) for row, member in numbered]
        return chunk_of(last_row, outline, entries)


def reason_of(error: InvalidField) -> str:
    """Say why a user cannot be sent the message. Their attributes are its variables."""
    return f"{error.field.replace('to[0].variables', 'attributes')}: {error}"


class AudienceRenderer:
    """Renders one campaign for its audience. Users who get the same text share one rendering."""

    def __init__(
        self, request: CampaignRequest, templates: Templates, validator: Validator
    ) -> None:
        """Raises `InvalidField` if the campaign's template is gone."""
        self._request, self._templates, self._validator = request, templates, validator
        self._message = request.message_to([])
        texts = texts_of(self._message, templates)
        self._names = variables_of(self._message, templates)
        self._is_liquid, self._is_localized = texts.is_liquid, texts.depends_on_reader
        self._needs_zone = self._is_localized or request.local_time is not None
        self._renderings = 0

    async def batch_after(
        self, audiences: AudienceStore, cursor: int | None
    ) -> AudienceBatch | None:
        """Read and check the users who follow `cursor`. Return None if nobody does."""
        app, audience = self._request.app, self._request.audience
        assert audience is not None
        members: list[AudienceMember] = []
        end = cursor
        for _ in range(_MOST_WINDOWS):
            window = await audiences.window(
                app,
                audience,
                end,
                _USERS_PER_WINDOW,
                profiles=self._needs_zone or bool(self._names),
            )
            if not window:
                break
            members, end = members + window.members, window.cursor
            if len(members) >= _ENOUGH_USERS:
                break
        return None if end is None or end == cursor else await self._grouped(members, end)

    async def requests(self, entries: Sequence[RowToSend]) -> list[ValidRequest]:
        """Return the rows' messages, in order, as one request. Raises `InvalidField`."""
        parts = []
        for _, run in groupby(
            entries, lambda row: (row.locale, row.time_zone, _key(row.variables))
        ):
            rows = list(run)
            valid = await self._render(rows[0])
            targets = [replace(valid.targets[0], to=row.to) for row in rows]
            parts.append(replace(valid, targets=targets, size=valid.size * len(rows)))
        everyone = [target for part in parts for target in part.targets]
        size = sum(part.size for part in parts)
        return [replace(parts[0], targets=everyone, size=size)] if parts else []

    async def _grouped(self, members: list[AudienceMember], end: int) -> AudienceBatch:
        """Group as many of the members as fit in a chunk."""
        groups: dict[tuple[str, str, bytes], UserGroup] = {}
        size = 0
        for digest, sharing in groupby(members, attrgetter("digest")):
            for member in sharing:
                profile = member.profile
                locale = profile.locale if self._is_localized else None
                zone = profile.time_zone if self._needs_zone else None
                variables = self._variables(profile.attributes) if self._names else None
                if not (group := groups.get(key := (zone or "", locale or "", _key(variables)))):
                    first = RowToSend(0, "user", member.user, variables, locale, zone)
                    group = groups[key] = UserGroup(first, await self._outcome(first), [])
                group.members.append(member)
                size += 0 if isinstance(group.outcome, InvalidField) else group.outcome.size
            if size >= MAX_CHUNK_BYTES:
                end = digest
                break
        return AudienceBatch([groups[key] for key in sorted(groups)], end)

    def _variables(self, attributes: dict[str, Any]) -> dict[str, Any]:
        used = {name: attributes[name] for name in self._names if name in attributes}
        if self._is_liquid:
            return used
        return {name: str(v).lower() if type(v) is bool else v for name, v in used.items()}

    async def _outcome(self, row: RowToSend) -> ValidRequest | InvalidField:
        try:
            return await self._render(row)
        except InvalidField as error:
            return error.with_traceback(None)

    async def _render(self, row: RowToSend) -> ValidRequest:
        self._renderings += 1
        if self._is_liquid or self._renderings % _RENDERINGS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
        return self._validator.message(
            replace(self._message, to=[row.recipient()]), self._templates
        )

    def recipient(self, user: str, attributes: dict[str, Any]) -> Recipient:
        """Return any user as a recipient, with the variables that they would have as a member."""
        return Recipient(user, variables=self._variables(attributes) if self._names else None)


def _key(variables: dict[str, Any] | None) -> bytes:
    """Return a value that is equal for equal variables, and tells `true` from 1."""
    return encode(variables) if variables else _NO_VARIABLES
