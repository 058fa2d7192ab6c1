"""Monthly usage, the calls that it has counted, and reservations against budgets."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "usage",
        *(
            sa.Column(name, sa.Text, primary_key=True)
            for name in ("month", "caller", "channel", "provider", "measure")
        ),
        sa.Column("total", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "counted_calls",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("keep_until", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("counted_calls_by_expiry", "counted_calls", ["keep_until"])
    op.create_table(
        "budget_reservations",
        sa.Column("delivery_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sa.Column("reserved_at", sa.Double, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("budget_reservations_by_caller", "budget_reservations", ["caller"])
    op.create_index("budget_reservations_by_expiry", "budget_reservations", ["keep_until"])
