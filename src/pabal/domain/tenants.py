"""Who takes turns with whom when messages wait in a lane.

A tenant is a caller. Its campaigns together are a second tenant, so that they do not delay its
other messages.
"""

from collections.abc import Callable

from pabal.domain.messages import Message

_CAMPAIGNS = "/campaigns"  # A caller's name cannot contain a slash.

ShareOf = Callable[[object], int]
"""Returns how many turns a tenant gets for each turn of an ordinary one."""


def tenant_of(message: Message) -> str:
    """Return a message's tenant. Stored offset maps depend on it, so keep its answers stable."""
    if message.campaign is None or message.ordering_key is not None:
        return message.caller
    return message.caller + _CAMPAIGNS


def tenant_for(caller: str, campaign: str | None) -> str:
    """Return the tenant of a record that names a caller and a campaign, but holds no message."""
    return caller if campaign is None else caller + _CAMPAIGNS


def tenants_of(caller: str) -> tuple[str, str]:
    return caller, caller + _CAMPAIGNS


def caller_of(tenant: str) -> str:
    return tenant.removesuffix(_CAMPAIGNS)


def equal_shares(tenant: object) -> int:
    return 1
