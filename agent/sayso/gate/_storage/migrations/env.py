"""Alembic's entry point. `upgrade_schema` passes a connection with an open transaction."""

from alembic import context

context.configure(connection=context.config.attributes["db"], version_table="sayso_version")
with context.begin_transaction():
    context.run_migrations()
