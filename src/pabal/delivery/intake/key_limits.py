"""Checks valid requests against the apps, addresses and countries that their key is limited to."""

from collections.abc import Collection, Sequence

from pabal.channels.destinations import TextDestinations
from pabal.delivery.intake.validation import ValidRequest
from pabal.domain.messages import InvalidField
from pabal.framework.http.problems import Problem
from pabal.infra.field_errors import nested_under
from pabal.keys.auth import require_app
from pabal.keys.only_to import is_allowed
from pabal.keys.store import ApiKey


def check_reach(key: ApiKey, requests: Sequence[ValidRequest]) -> None:
    """Raise a 403 `Problem` if a request names an app or an address that the key may not use.

    A user's addresses are not known yet. The send policy checks those.
    """
    only_to = key.reach.only_to
    for valid in requests:
        require_app(key, valid.request.app)
        if only_to is None:
            continue
        for index, target in enumerate(valid.targets):
            if target.kind != "user" and not is_allowed(only_to, valid.request.channel, target.to):
                detail = "This API key may reach only the addresses that it was created with."
                raise Problem(403, "recipient_not_allowed", detail, f"to[{index}]")


def check_destinations(
    destinations: TextDestinations, valid: ValidRequest, countries: Collection[str] | None
) -> None:
    """Raise `InvalidField` if a request for texts names a number that may not get one.

    `countries` are the key's own, if it has any. The send policy checks users' numbers.
    """
    if valid.request.channel != "sms":
        return
    for index, target in enumerate(valid.targets):
        if target.kind == "phone":
            try:
                destinations.require(target.to, countries)
            except InvalidField as error:
                raise nested_under(error, f"to[{index}]") from None
