"""Idempotency keys of a Redis outage, and the fallback channels that a message skips."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("messages", sa.Column("skipped_fallbacks", sa.Text))
    op.create_table(
        "idempotency_keys",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("reservation", sa.LargeBinary, nullable=False),
        sa.Column("enqueued", sa.Boolean, nullable=False),
        sa.Column("leased_until", sa.Double, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("idempotency_keys_by_expiry", "idempotency_keys", ["keep_until"])
