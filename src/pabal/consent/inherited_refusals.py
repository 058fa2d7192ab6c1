"""Keeps a user's refusal of advertisements on an address that stops being theirs.

While a user has an address, their refusal covers it through their profile or devices. Whatever
takes an address from a user must call `keep_refusals` in the same transaction, or an older consent
on the address would be in force again.
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection

from pabal.consent.rules import ConsentLevel
from pabal.consent.tables import consents, inherited_refusals, subject_of
from pabal.domain.messages import Channel
from pabal.infra.sql.backend import SqlBackend


def keep_refusals(
    backend: SqlBackend,
    connection: Connection,
    app: str,
    user: str,
    addresses: Iterable[tuple[Channel, str]],
) -> None:
    """Leaves the user's refusal, on each channel where they have one, on these addresses."""
    user_subjects = {
        subject_of(app, channel, address, is_user=False): subject_of(
            app, channel, user, is_user=True
        )
        for channel, address in addresses
    }
    if not user_subjects:
        return
    columns = list(consents.c["subject", "answer", "at"])
    rows = backend.select_among(connection, columns, columns[0], list({*user_subjects.values()}))
    refused_at = {subject: at for subject, answer, at in rows if answer == ConsentLevel.REFUSED}
    refusals = {key: refused_at[own] for key, own in user_subjects.items() if own in refused_at}
    add(backend, connection, refusals)


def add(backend: SqlBackend, connection: Connection, refused_at: Mapping[int, float]) -> None:
    """Stores when each address, given as a digest, was refused for. The latest time stays."""
    if refused_at:
        insert = backend.upsert(inherited_refusals).values(sorted(refused_at.items()))
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=inherited_refusals.primary_key,
                set_={"at": insert.excluded.at},
                where=insert.excluded.at > inherited_refusals.c.at,
            )
        )
