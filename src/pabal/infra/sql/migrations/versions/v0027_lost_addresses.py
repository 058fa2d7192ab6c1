"""When a user last lost a device, a phone number or an email address."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.create_table(
        "lost_addresses",
        sa.Column("address_digest", sa.BigInteger, primary_key=True),
        sa.Column("user_digest", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("lost_addresses_by_user", "lost_addresses", ["user_digest"])
    op.create_index("lost_addresses_by_time", "lost_addresses", ["at"])
    op.create_index("lost_addresses_by_expiry", "lost_addresses", ["keep_until"])
