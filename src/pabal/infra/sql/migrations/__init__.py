"""Alembic's scripts. `pabal.infra.sql.schema` runs them."""
