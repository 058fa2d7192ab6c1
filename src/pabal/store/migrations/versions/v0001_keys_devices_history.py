"""API keys, devices and history."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_MESSAGE_KEY = sa.LargeBinary().with_variant(sa.Uuid(), "postgresql")


def upgrade() -> None:
    _create_api_keys()
    _create_devices()
    _create_messages()
    _create_steps()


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
    )
    op.create_index("devices_by_user", "devices", ["user_digest"])


def _create_messages() -> None:
    op.create_table(
        "messages",
        sa.Column("id", _MESSAGE_KEY, primary_key=True),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("lane", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("reference", sa.Text),
        sa.Column("content", sa.LargeBinary),
        sqlite_with_rowid=False,
    )


def _create_steps() -> None:
    op.create_table(
        "steps",
        sa.Column("message_id", _MESSAGE_KEY, primary_key=True),
        sa.Column("delivery_id", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("status", sa.Text, primary_key=True),
        sa.Column("final", sa.Boolean, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("provider", sa.Text),
        sa.Column("address", sa.Text),
        sa.Column("siblings", sa.Integer, nullable=False),
        sa.Column("verdict", sa.Text),
        sa.Column("code", sa.Text),
        sa.Column("vendor_id", sa.Text),
        sa.Column("duration_ms", sa.Integer),
        sqlite_with_rowid=False,
    )
