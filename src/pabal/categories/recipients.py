"""Finds the users whom a delivery reaches, however its message names them."""

from collections.abc import Sequence

from sqlalchemy import Connection

from pabal.consent.owners import owners_of
from pabal.consent.rules import Addressee, spelling_of
from pabal.domain.messages import Delivery
from pabal.infra.sql.backend import SqlBackend


def users_reached(
    backend: SqlBackend, connection: Connection, deliveries: Sequence[Delivery]
) -> list[list[str]]:
    """Return, for each delivery, the user that it names, or else the users who have its address."""
    addressees = [_addressee(delivery) for delivery in deliveries]
    owners = owners_of(backend, connection, [each for each in addressees if each.kind != "user"])
    return [
        [each.to] if each.kind == "user" else owners.get((each.app, each.address), [])
        for each in addressees
    ]


def _addressee(delivery: Delivery) -> Addressee:
    message = delivery.message
    address = spelling_of(message.channel, delivery.address)
    return Addressee(message.app, message.channel, message.kind, message.to, address)
