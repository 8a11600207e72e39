"""Let versions expire, and give the catalog an id."""

from uuid import uuid4

from alembic.op import add_column, bulk_insert, create_table
from sqlalchemy import Boolean, Column, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    add_column("versions", Column("expired", Boolean, nullable=False, server_default=false()))
    identity = create_table("identity", Column("id", Text, primary_key=True))
    bulk_insert(identity, [{"id": uuid4().hex}])
