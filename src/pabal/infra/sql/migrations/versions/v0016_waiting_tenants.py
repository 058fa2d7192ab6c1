"""The tenant of each parked message, so that callers take turns when many are due at once."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("waiting", sa.Column("tenant", sa.Text, nullable=False, server_default=""))
    op.create_index("waiting_by_tenant", "waiting", ["lane", "tenant", "due"])
    op.drop_index("waiting_by_hold", "waiting")
    op.create_index("waiting_by_hold", "waiting", ["hold", "lane", "tenant"])
