"""Users' locales and attributes, a campaign's place in its audience, and the expiry of devices."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("users", sa.Column("locale", sa.Text))
    op.add_column("users", sa.Column("attributes", sa.Text))
    op.add_column("campaigns", sa.Column("audience_cursor", sa.BigInteger))
    op.create_table(
        "device_expiry",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("counted_from", sa.Double, nullable=False),
        sa.Column("swept_at", sa.Double, nullable=False),
    )
