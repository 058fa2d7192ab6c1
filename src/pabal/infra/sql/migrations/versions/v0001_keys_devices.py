"""API keys and devices."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_api_keys()
    _create_devices()
    _create_doubts()


def _create_api_keys() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scopes", sa.JSON, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
    )


def _create_devices() -> None:
    op.create_table(
        "devices",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("user_digest", sa.BigInteger, nullable=False),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("registered_at", sa.Double, nullable=False),
        sa.Column("retired_at", sa.Double),
        sa.Column("retired_code", sa.Text),
        sa.Column("retired_scope", sa.Text),
        sa.Column("retirement_found_at", sa.Double),
    )
    op.create_index("devices_by_user", "devices", ["user_digest"])
    op.create_index("devices_by_retirement", "devices", ["retirement_found_at"])


def _create_doubts() -> None:
    op.create_table(
        "doubts",
        sa.Column("app", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("since", sa.Double, primary_key=True),
        sa.Column("until", sa.Double, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
