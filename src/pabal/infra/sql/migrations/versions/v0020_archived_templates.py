"""When each template was archived."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("templates", sa.Column("archived_at", sa.Double))
