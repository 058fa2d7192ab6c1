"""Budgets of people who send from the console, and so have no API key to hold one."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table(
        "person_budgets",
        sa.Column("caller", sa.Text, primary_key=True),
        sa.Column("amount", sa.Double, nullable=False),
    )
