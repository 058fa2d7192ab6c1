"""Opens, each campaign's counts by reason, and the settings that its file was checked with."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"

_MESSAGE_KEY = sa.LargeBinary().with_variant(sa.Uuid(), "postgresql")


def upgrade() -> None:
    op.add_column("campaigns", sa.Column("checked_with", sa.Text))
    op.create_table(
        "opens",
        sa.Column("id", _MESSAGE_KEY, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("opens_by_expiry", "opens", ["keep_until"])
    for table, labels in {"campaign_opens": [], "campaign_reasons": ["status", "reason"]}.items():
        op.create_table(
            table,
            sa.Column("campaign_digest", sa.BigInteger, primary_key=True),
            sa.Column("second", sa.BigInteger, primary_key=True),
            *(sa.Column(name, sa.Text, primary_key=True) for name in labels),
            sa.Column("total", sa.BigInteger, nullable=False),
        )
