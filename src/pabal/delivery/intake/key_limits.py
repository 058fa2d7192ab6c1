"""Checks valid requests against the apps and addresses that their API key is limited to."""

from collections.abc import Sequence

from pabal.delivery.intake.validation import ValidRequest
from pabal.framework.http.problems import Problem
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
