"""Records changes of a user's phone number or email address in the audit trail.

Whoever changes one receives the user's next login code, so every change is recorded.
"""

from sqlalchemy import Connection

from pabal.audit.rules import Actor
from pabal.audit.store import record_done, user_target
from pabal.domain.masking import masked
from pabal.users.store import UserProfile


def audit_contact_change(
    connection: Connection, actor: Actor, app: str, user: str, old: UserProfile, new: UserProfile
) -> None:
    """Add an entry, in the change's own transaction, if the phone number or email differs.

    The trail outlives a user's erasure, so it gets masked addresses and a digest of the user id.
    """
    pairs = {"phone": (old.phone, new.phone), "email": (old.email, new.email)}
    changes = {
        field: {"from": before and masked(before), "to": after and masked(after)}
        for field, (before, after) in pairs.items()
        if before != after
    }
    if changes:
        details = {"app": app, **changes}
        record_done(connection, actor, "change_contact", user_target(app, user), details)
