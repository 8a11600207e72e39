"""Let versions expire, files have checksums, and a catalog on a server name its folder."""

from alembic.op import add_column, create_table
from sqlalchemy import BigInteger, Boolean, Column, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Add the `expired` and `checksum` columns, and the `identity` table."""
    add_column("versions", Column("expired", Boolean, nullable=False, server_default=false()))
    add_column("files", Column("checksum", BigInteger))
    create_table("identity", Column("id", Text, primary_key=True))
