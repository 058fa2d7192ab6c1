"""Sends a campaign's message to a few named users, so that they can see it before the rest."""

from msgspec.structs import replace

from pabal.campaigns.audience_rows import AudienceRenderer
from pabal.campaigns.chunks import entries_of
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.store import CampaignStore
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.admission import Admission
from pabal.delivery.intake.preparing import RequestPreparer
from pabal.delivery.intake.requests import Recipient
from pabal.delivery.intake.validation import Validator
from pabal.infra.sql.database import Database
from pabal.keys.store import ApiKey
from pabal.templates.cache import TemplateCache
from pabal.users.store import UserStore


class TestSender:
    """A test send is an ordinary request of the key that asks for it, with all of its limits."""

    def __init__(
        self,
        database: Database,
        validator: Validator,
        templates: TemplateCache,
        admission: Admission,
        intake: Intake,
    ) -> None:
        self._campaigns, self._users = CampaignStore(database), UserStore(database)
        self._validator, self._templates = validator, templates
        self._preparer = RequestPreparer(validator, templates, database)
        self._admission, self._intake = admission, intake

    async def send(self, plan: CampaignPlan, users: list[str], key: ApiKey) -> list[str]:
        """Return one message id for each user. Raises `InvalidField` or `Problem`."""
        message = plan.request.message_to(await self._recipients(plan, users))
        message = replace(message, send_at=None, reference=f"test of {plan.campaign.id}")
        requests = await self._admission.check(key, await self._preparer.prepare([message]), None)
        await self._admission.charge(key, requests)
        return await self._intake.accept(key, requests, None, 0, None)

    async def _recipients(self, plan: CampaignPlan, users: list[str]) -> list[Recipient]:
        """Give each user their own attributes, or else the variables of the file's first row."""
        request = plan.request
        if request.audience is None:
            chunk = await self._campaigns.chunk_after(plan.campaign.id, 0)
            rows = entries_of(chunk) if chunk else []
            return [
                Recipient(user, variables=rows[0].variables if rows else None) for user in users
            ]
        templates = await self._templates.wordings([request.message_to([])])
        renderer = AudienceRenderer(request, templates, self._validator)
        profiles = await self._users.profiles([(request.app, user) for user in users])
        attributes = {user: profile.attributes for (_, user), profile in profiles.items()}
        return [renderer.recipient(user, attributes.get(user, {})) for user in users]
