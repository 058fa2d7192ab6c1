"""Reads consent and the daily cap for the send stage, and adds an ad's way to opt out."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial
from itertools import starmap

from msgspec.structs import replace

from pabal.channels.email import with_unsubscribe
from pabal.channels.registry import CHANNELS
from pabal.consent import unsubscribe_token
from pabal.consent.ad_settings import ad_wording
from pabal.consent.checks import AD_CHECKS, AdFacts, eligibility_in
from pabal.consent.quiet_hours import local_date, next_window
from pabal.consent.rules import Addressee, AdEligibility
from pabal.consent.store import ConsentStore, digest_of
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.policy import (
    DeliveryFacts,
    PolicyRule,
    decide,
)
from pabal.framework.backends import Backends
from pabal.framework.wiring import Wiring
from pabal.infra.backend_retry import retry_until_available
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.settings import Settings
from pabal.settings.time_zone import default_time_zone

logger = logging.getLogger(__name__)

_FRESH_FOR = 1.0
_SPACING = 0.05
_PAUSE_IN_AN_OUTAGE = 1.0
_CAP_READS_AT_ONCE = 20
_SLOT_LIFETIME = 26 * 3600
"""Seconds for which a slot of the daily cap is held: the longest day at a change of clocks."""
_SLOT_OWNER = "\0ads"
"""No API key has this name, so no caller's idempotency key can take a slot."""


class AdSource:
    """The `FactSource` of the advertising checks. It also adds the way to opt out."""

    def __init__(self, settings: Settings, backends: Backends) -> None:
        self._wording = ad_wording(settings)
        self._time_zone = default_time_zone(settings)
        self._cap = settings.ads.daily_cap
        self._link = f"{(settings.public_url or '').rstrip('/')}{unsubscribe_token.PATH}"
        self._link_key = b""
        self._consents, self._state = ConsentStore(backends.database), backends.state
        self._reads: Batcher[Delivery, AdEligibility | None] = Batcher(self._read, _SPACING)

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        ad_facts = facts.get(AdFacts)
        return ad_facts is None or abs(now - ad_facts.read_at) > _FRESH_FOR

    async def refresh(self, facts: DeliveryFacts) -> None:
        """Read consent. If nothing else would stop the message now, count it against the cap."""
        before = eligibility_in(facts)
        eligibility = await self._reads.submit(facts.delivery)
        message, now = facts.message, time.time()
        facts.put(AdFacts(eligibility, now))
        if eligibility is None or self._cap is None:
            return
        if decide(facts.checks, facts, now):
            facts.put(AdFacts(replace(eligibility, under_cap=None), now))
            return
        day = _cap_day(message, eligibility, now)
        counted = before is not None and before.counted_in == day
        under_cap = counted or await self._reserve_slot(message, day, self._cap)
        eligibility = replace(
            eligibility, under_cap=under_cap, counted_in=day if under_cap else None
        )
        facts.put(AdFacts(eligibility, now))

    async def preview(self, timed: Sequence[tuple[DeliveryFacts, float]]) -> None:
        """Note the facts of deliveries that would be sent at these times, counting none of them."""
        found = await self._eligibilities([facts.delivery for facts, _ in timed])

        async def note_cap(facts: DeliveryFacts, at: float, eligibility: AdEligibility) -> None:
            last_slot = f"{_cap_day(facts.message, eligibility, at)} {(self._cap or 1) - 1}"
            if await self._state.is_reserved(_SLOT_OWNER, last_slot):
                facts.put(AdFacts(replace(eligibility, under_cap=False), at))

        to_count = []
        for (facts, at), eligibility in zip(timed, found, strict=True):
            facts.put(AdFacts(eligibility, at))
            if self._cap and not decide(AD_CHECKS, facts, at):
                to_count.append((facts, at, eligibility))
        for start in range(0, len(to_count), _CAP_READS_AT_ONCE):
            await asyncio.gather(*starmap(note_cap, to_count[start : start + _CAP_READS_AT_ONCE]))

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        """Return the vendor's copy: with its way to opt out, and expiring before quiet hours."""
        message = delivery.message
        channel = CHANNELS[message.channel]
        content = channel.add_provider_opt_out(message.content, self._wording, provider)
        if channel.has_unsubscribe_link:
            user = message.to if message.kind == "user" else None
            reader = unsubscribe_token.EmailReader(message.app, user, delivery.address)
            link = unsubscribe_token.UnsubscribeLink(digest_of(reader.subject), reader)
            url = self._link + unsubscribe_token.token_for(link, self._link_key)
            content = with_unsubscribe(content, url, self._wording)
        eligibility = eligibility_in(facts)
        window = eligibility and next_window(message.channel, eligibility, now)
        expires_at = min(message.expires_at, window.arrives_by) if window else message.expires_at
        if content is message.content and expires_at == message.expires_at:
            return delivery
        return replace(delivery, message=replace(message, content=content, expires_at=expires_at))

    async def close(self) -> None:
        await self._reads.close()

    async def _read(self, deliveries: Sequence[Delivery]) -> list[AdEligibility] | None:
        try:
            self._link_key = await self._consents.unsubscribe_key()
            return await self._eligibilities(deliveries)
        except StoreUnavailable as error:
            fields = {"cause": str(error), "count": len(deliveries)}
            logger.warning("consent cannot be read, so advertisements wait", extra=fields)
            await asyncio.sleep(_PAUSE_IN_AN_OUTAGE)  # Leaves most of a backlog where it is.
            return None

    async def _eligibilities(self, deliveries: Sequence[Delivery]) -> list[AdEligibility]:
        addressees = [
            Addressee(d.message.app, d.message.channel, d.message.kind, d.message.to, d.address)
            for d in deliveries
        ]
        people = await self._consents.people(addressees)
        return [AdEligibility(p.answer, p.time_zone or self._time_zone, p.name) for p in people]

    async def _reserve_slot(self, message: Message, day: str, cap: int) -> bool:
        """Reserve one of the person's `cap` slots for the day, and return whether there was one.

        A slot holds the message's id, so its other devices and its retries share that slot.
        """
        ours = bytes.fromhex(message.id)
        for slot in range(cap):
            take = partial(self._state.reserve, _SLOT_OWNER, f"{day} {slot}", ours, _SLOT_LIFETIME)
            if await retry_until_available(take) == ours:
                return True
        return False


def _cap_day(message: Message, eligibility: AdEligibility, now: float) -> str:
    """Return the name of the person's day. Test messages use none of their real allowance."""
    day = f"{len(message.app)} {message.app} {eligibility.person}"
    return f"{day} {local_date(eligibility.time_zone, now)}{' test' if message.test else ''}"


async def advertising_rule(lane: Lane, wiring: Wiring) -> PolicyRule | None:
    """Return the send policy's rule for advertisements, which only the `ad` lane has."""
    if lane != "ad":
        return None
    return PolicyRule(AD_CHECKS, AdSource(wiring.settings, wiring.backends))
