"""Add leases, links and files' digests, and let every catalog record where its files are."""

from uuid import uuid4

from alembic.op import add_column, create_table, execute
from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Integer, Text, text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Add the new tables and columns, and give `identity` its row."""
    create_table(
        "leases",
        Column("id", Text, primary_key=True),
        *(
            Column(name, JSON, nullable=False)
            for name in ("holder", "locks", "folders", "version_ids")
        ),
        Column("expires", Float, nullable=False),
        Column("is_revoked", Boolean, nullable=False),
    )
    create_table(
        "links",
        Column("alias", Text, primary_key=True),
        Column("direction", Text, nullable=False),
        Column("settings", JSON, nullable=False),
    )
    create_table(
        "linked_files",
        Column("version_id", Integer, ForeignKey("versions.id"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("details", JSON, nullable=False),
    )
    add_column("files", Column("digest", Text))
    add_column("identity", Column("storage", Text))
    add_column("identity", Column("move", Text))
    # Until now, all files were in the workspace's folder.
    execute("UPDATE identity SET storage = ''")
    execute(
        text(
            "INSERT INTO identity (id, storage) "
            "SELECT :id, CASE WHEN EXISTS (SELECT 1 FROM versions) THEN '' END "
            "WHERE NOT EXISTS (SELECT 1 FROM identity)"
        ).bindparams(id=uuid4().hex)
    )
