"""The push provider that a device was registered for, in an app that has several of its kind."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("devices", sa.Column("provider", sa.Text))
