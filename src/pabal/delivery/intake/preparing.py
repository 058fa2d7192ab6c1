"""Looks up what requests need, templates and their readers' locales, and then validates them.

HTTP, request topics and campaigns all come through here. Rendering Liquid for a thousand
recipients takes too long to do at once, so it pauses for the process's other work.
"""

import asyncio
import math
from collections.abc import Container, Iterator, Sequence
from time import monotonic

from msgspec.structs import replace

from pabal.categories.catalog import CategoryCatalog
from pabal.delivery.intake.digest_parts import (
    TRIAL_COUNTS,
    as_digests_of,
    digest_parts,
    with_parts,
    with_version,
)
from pabal.delivery.intake.requests import MAX_RECIPIENTS, MessageRequest
from pabal.delivery.intake.validation import Profiles, Templates, Validator, ValidRequest
from pabal.domain.messages import DigestPart, InvalidField
from pabal.framework.wiring import Wiring
from pabal.infra.field_errors import nested_under
from pabal.infra.sql.database import Database
from pabal.templates.cache import TemplateCache
from pabal.users.store import UserStore

_TEMPLATE_FAULTS = "missing_variable", "template_error"
_TIME_SLICE = 0.002
_LARGE_BYTES = 1024 * 1024
_LARGE_AT_ONCE = 2
"""Content has no memory reserved until it is complete, so few may pause while holding much."""


class RequestPreparer:
    """Turns requests into valid ones. Raises `InvalidField`, or `StoreUnavailable`."""

    def __init__(self, validator: Validator, templates: TemplateCache, database: Database) -> None:
        self._validator = validator
        self._templates = templates
        self._users = UserStore(database)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def prepare(
        self, requests: Sequence[MessageRequest], is_batch: bool = False
    ) -> list[ValidRequest]:
        """Validate one request, or a batch, whose errors name the request at fault."""
        templates = await self._templates.wordings(requests)
        profiles = await self._profiles(requests, templates) if templates else {}
        valid: list[ValidRequest] = []
        steps = self._validator.steps(requests, templates, profiles, valid, is_batch)
        if not await _run_gradually(steps, until_size=_LARGE_BYTES):
            async with self._large:
                await _run_gradually(steps, until_size=math.inf)
        return valid

    async def _profiles(self, requests: Sequence[MessageRequest], templates: Templates) -> Profiles:
        """Read, in one query, the profiles of those users whose text depends on theirs."""
        wanted = {
            (request.app, recipient.user)
            for request in requests
            if request.template
            and (texts := templates.get((request.template, request.template_version, request.app)))
            and texts.depends_on_reader
            for recipient in request.to
            if recipient.user and not (recipient.locale and recipient.time_zone)
        }
        return await self._users.profiles(wanted) if wanted else {}


class CallerRequestPreparer(RequestPreparer):
    """Prepares what callers send, which waits for a digest if its category has one."""

    def __init__(self, validator: Validator, templates: TemplateCache, wiring: Wiring) -> None:
        super().__init__(validator, templates, wiring.backends.database)
        self._categories = wiring.shared(CategoryCatalog)

    async def prepare(
        self, requests: Sequence[MessageRequest], is_batch: bool = False
    ) -> list[ValidRequest]:
        parts: dict[int, list[DigestPart]] = {}
        recipients = 0
        for index, request in enumerate(requests):
            if (recipients := recipients + len(request.to)) > MAX_RECIPIENTS:
                break  # Validation refuses the batch.
            if request.category is None:
                continue
            if not (category := await self._categories.find(request.app, request.category)):
                break  # Admission refuses it.
            try:
                if category.digest:
                    versioned = with_version(request, await self._templates.wordings([request]))
                    parts[index] = digest_parts(versioned, category.digest.window)
            except InvalidField as error:
                raise (nested_under(error, f"messages[{index}]") if is_batch else error) from None
        if not parts:
            return await super().prepare(requests, is_batch)
        given = [as_digests_of(1, r) if n in parts else r for n, r in enumerate(requests)]
        valid = await super().prepare(given, is_batch)
        for count in TRIAL_COUNTS:
            await self._try_digests_of(count, requests, parts, is_batch)
        return [
            with_parts(v, requests[n], parts[n]) if n in parts else v for n, v in enumerate(valid)
        ]

    async def _try_digests_of(
        self,
        count: int,
        requests: Sequence[MessageRequest],
        digested: Container[int],
        is_batch: bool,
    ) -> None:
        """Raise `InvalidField` if a request's first recipient could get no digest of `count`."""
        firsts = (replace(request, to=request.to[:1]) for request in requests)
        trials = [as_digests_of(count, r) if n in digested else r for n, r in enumerate(firsts)]
        try:
            await super().prepare(trials, is_batch)
        except InvalidField as error:
            if error.code in _TEMPLATE_FAULTS:  # One that is only too long will show fewer items.
                reason = f"{error}, in a digest of {count}"
                raise InvalidField(error.field, reason, error.code) from None


async def _run_gradually(steps: Iterator[int], until_size: float) -> bool:
    """Run steps, pausing between time slices. Return False if the content passes `until_size`."""
    pause_at = monotonic() + _TIME_SLICE
    for size in steps:
        if size > until_size:
            return False
        if monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = monotonic() + _TIME_SLICE
    return True
