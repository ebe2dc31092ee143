"""Runs the migrations for Alembic, on the connection that `hpo.storage.migrate` hands it.

That connection is already inside a transaction.
"""

from alembic import context

from hpo.storage.schema import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
