"""Alembic's scripts. `pabal.store.schema` runs them."""
