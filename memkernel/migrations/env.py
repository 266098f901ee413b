"""Runs on the connection, and inside the transaction, that `Database` hands over."""

from alembic import context

from memkernel.store.tables import Row

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Row.metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
context.run_migrations()
