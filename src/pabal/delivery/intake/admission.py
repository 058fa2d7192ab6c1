"""Applies an API key's limits to valid requests, whether they came over HTTP or from a topic."""

from collections.abc import Sequence

from pabal.attachments.store import AttachmentStore
from pabal.categories.catalog import CategoryCatalog
from pabal.channels.destinations import TextDestinations
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.email_fields import keep_files
from pabal.delivery.intake.key_limits import check_destinations, check_reach
from pabal.delivery.intake.validation import ValidRequest
from pabal.framework.http.problems import Problem
from pabal.framework.wiring import Wiring
from pabal.keys.auth import Keyring, require_traffic
from pabal.keys.store import ApiKey
from pabal.usage.budgets import BudgetFollower


class Admission:
    """The one place where a key's limits meet its requests. Every new limit belongs in `check`."""

    def __init__(self, wiring: Wiring, keyring: Keyring, intake: Intake) -> None:
        self._intake = intake
        self._keyring = keyring
        self._categories = wiring.shared(CategoryCatalog)
        self._destinations = TextDestinations(wiring.settings)
        self._budgets = wiring.shared(BudgetFollower)
        self._attachments = AttachmentStore(wiring.backends.database)
        self._lanes = wiring.settings.lanes

    async def check(
        self, key: ApiKey, requests: Sequence[ValidRequest], idempotency_key: str | None
    ) -> Sequence[ValidRequest]:
        """Return the requests as they are to be enqueued, or raise `Problem` or `InvalidField`.

        It applies every limit but the rate, and uses nothing up, so it may be called again.
        """
        check_reach(key, requests)
        countries = key.reach.countries
        for valid in requests:
            request = valid.request
            for channel in (request.channel, *request.fallback):
                require_traffic(key, channel, valid.lane)
            if request.category:
                await self._categories.require(request.app, request.category)
            check_destinations(self._destinations, valid, countries)
            if request.attachments:
                await self._keep_files(valid, uploaded=True)
        try:
            for valid in () if key.is_test else requests:
                await self._budgets.require(key.name, valid.request.channel, valid.request.send_at)
        except Problem:
            # A repeat gets its ids, since its first copy may be what spent the budget.
            if not await self._intake.is_repeat(key, idempotency_key):
                raise
        return requests

    async def charge(self, key: ApiKey, requests: Sequence[ValidRequest]) -> None:
        """Charge the messages to the caller's rate, or raise `RateLimited`. Store their files."""
        await self._keyring.charge(key, sum([len(valid.targets) for valid in requests]))
        for valid in requests:
            if valid.request.attachments and not key.is_test:
                await self._keep_files(valid, uploaded=False)

    async def _keep_files(self, valid: ValidRequest, *, uploaded: bool) -> None:
        request, checked = valid.request, valid.targets[0].content.attachments
        ttl = request.ttl or self._lanes[valid.lane].ttl
        await keep_files(self._attachments, request, checked, ttl, uploaded=uploaded)
