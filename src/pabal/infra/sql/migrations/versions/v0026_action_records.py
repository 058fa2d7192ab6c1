"""What a hold covered when it ended, who cancelled a message, and which job took a dead letter."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    op.add_column("holds", sa.Column("impact", sa.Text))
    op.add_column("cancellations", sa.Column("cancelled_by", sa.Text))
    op.add_column("cancellations", sa.Column("in_force_until", sa.Double))
    op.add_column("dead_letters", sa.Column("job_id", sa.Text))
