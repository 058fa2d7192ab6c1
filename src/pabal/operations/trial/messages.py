"""Plans a trial: which provider sends what to which of the operator's recipients. No I/O."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pabal.channels.recipients import RecipientParser
from pabal.channels.registry import CHANNELS
from pabal.domain import ids
from pabal.domain.messages import (
    AlimTalk,
    Channel,
    Content,
    Delivery,
    InvalidField,
    Message,
    RecipientKind,
)
from pabal.settings import Settings
from pabal.settings.model import PushEntry

_TTL = 600


class TrialRequest(NamedTuple):
    """What the operator asked for."""

    recipients: Mapping[RecipientKind, str]
    providers: Sequence[str] = ()
    """The only providers to try. If empty, all are."""
    alimtalk_templates: Mapping[str, str] = {}
    """For each provider, its id of an approved template."""
    variables: Mapping[str, str] = {}
    alerts: bool = False
    """Whether to page the alert receivers too."""
    wait: float = 60
    """Seconds to wait for each receipt, and to leave the test alert open."""


class TrialMessage(NamedTuple):
    """One channel of one provider, with its delivery or else the option that would give it one."""

    provider: str
    channel: Channel
    delivery: Delivery | None
    missing: str = ""


def plan_trial(settings: Settings, request: TrialRequest, now: float) -> list[TrialMessage]:
    """Return a message for each channel of each chosen provider.

    Raises `InvalidField`, which names an option, so that a mistake sends nothing at all.
    """
    for name in set(request.providers) - settings.providers.keys():
        raise InvalidField("provider", f"{name!r} is not a provider in the settings")
    for name in request.alimtalk_templates.keys() - settings.channels.get("alimtalk", {}).keys():
        raise InvalidField("alimtalk", f"{name!r} is not a provider that sends AlimTalk")
    parser = RecipientParser(settings)
    addresses = {kind: parser.address(kind, text) for kind, text in request.recipients.items()}
    planned, unused = [], set(addresses)
    for name, channel, kind in _paths(settings, request.providers):
        if kind not in addresses:
            planned.append(TrialMessage(name, channel, None, f"--{kind}"))
        elif CHANNELS[channel].needs_approved_template and name not in request.alimtalk_templates:
            planned.append(TrialMessage(name, channel, None, f"--alimtalk {name}=TEMPLATE_ID"))
        else:
            message = Message(
                v=1,
                id=ids.message_id(int(now * 1000), random.getrandbits(63)),
                caller="doctor",
                channel=channel,
                lane="realtime",
                kind=kind,
                to=addresses[kind],
                content=_content(name, channel, request),
                expires_at=now + _TTL,
            )
            planned.append(TrialMessage(name, channel, message.delivery_to(name, message.to)))
        unused.discard(kind)
    for kind in unused:
        raise InvalidField(kind, "none of the providers to try sends to such a recipient")
    return planned


def _paths(
    settings: Settings, chosen: Sequence[str]
) -> Iterator[tuple[str, Channel, RecipientKind]]:
    for name, entry in settings.providers.items():
        if chosen and name not in chosen:
            continue
        if isinstance(entry, PushEntry):
            yield name, "push", entry.adapter.device_kind
        else:
            for channel in entry.settings.channels():
                yield name, channel, CHANNELS[channel].address_kinds[0].name


def _content(provider: str, channel: Channel, request: TrialRequest) -> Content:
    if CHANNELS[channel].needs_approved_template:
        template = {provider: request.alimtalk_templates[provider]}
        return Content(alimtalk=AlimTalk(template, dict(request.variables)))
    # Hangul shows whether the encoding survives. A title would make a text a dearer LMS.
    body = f"Pabal test through {provider[:24]}. 테스트입니다."
    return Content(title=None if CHANNELS[channel].has_carriers else "Pabal test", body=body)
