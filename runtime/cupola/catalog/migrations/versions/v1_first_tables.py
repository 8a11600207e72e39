"""Create the catalog."""

from alembic.op import create_table
from sqlalchemy import JSON, BigInteger, Column, Float, ForeignKey, Integer, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create the first tables."""
    create_table(
        "resources", Column("id", Text, primary_key=True), Column("kind", Text, nullable=False)
    )
    create_table(
        "aliases",
        Column("alias", Text, primary_key=True),
        Column("resource_id", Text, ForeignKey("resources.id"), nullable=False, index=True),
    )
    create_table(
        "jobs",
        Column("id", Integer, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("transform", "reason")),
        *(
            Column(name, JSON, nullable=False)
            for name in ("fingerprint", "profiles", "metrics", "details")
        ),
        Column("seconds", Float, nullable=False),
    )
    create_table(
        "versions",
        Column("id", Integer, primary_key=True),
        Column("resource_id", Text, ForeignKey("resources.id"), nullable=False),
        Column("number", Integer, nullable=False),
        Column("parent_id", Integer, ForeignKey("versions.id")),
        *(Column(name, Text, nullable=False) for name in ("branch", "transaction", "created")),
        Column("folder", Text, nullable=False, index=True),
        Column("schema", Text),
        Column("rows", BigInteger),
        Column("details", JSON, nullable=False),
        Column("job_id", Integer, ForeignKey("jobs.id")),
        UniqueConstraint("resource_id", "number"),
    )
    create_table(
        "files",
        Column("version_id", Integer, ForeignKey("versions.id"), primary_key=True),
        Column("path", Text, primary_key=True),
        Column("size", BigInteger, nullable=False),
        Column("rows", BigInteger),
    )
    create_table(
        "heads",
        Column("resource_id", Text, ForeignKey("resources.id"), primary_key=True),
        Column("branch", Text, primary_key=True),
        Column("version_id", Integer, ForeignKey("versions.id")),
        Column("champion_id", Integer, ForeignKey("versions.id")),
        Column("job_id", Integer, ForeignKey("jobs.id")),
    )
    create_table(
        "job_inputs",
        Column("job_id", Integer, ForeignKey("jobs.id"), primary_key=True),
        Column("version_id", Integer, ForeignKey("versions.id"), primary_key=True),
    )
    create_table(
        "registrations",
        Column("version_id", Integer, ForeignKey("versions.id"), primary_key=True),
        Column("store", Text, primary_key=True),
        Column("model_uri", Text, nullable=False),
    )
