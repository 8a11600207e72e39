"""Defines the catalog's tables. A change here needs a migration, and a new REVISION."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

REVISION = 3

metadata = MetaData()

# One row, which binds the catalog to its files. `storage` is null until the first write, and empty
# for the workspace's own folder. `move` is set while or after `cupola move` closes the catalog.
identity = Table(
    "identity",
    metadata,
    Column("id", Text, primary_key=True),
    Column("storage", Text),
    Column("move", Text),
)

resources = Table(
    "resources",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("resource_id", ForeignKey("resources.id"), nullable=False, index=True),
)

# Only jobs that committed.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("transform", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("fingerprint", JSON, nullable=False),
    Column("profiles", JSON, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("details", JSON, nullable=False),
    Column("seconds", Float, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("resource_id", ForeignKey("resources.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("branch", Text, nullable=False),
    Column("parent_id", ForeignKey("versions.id")),
    Column("transaction", Text, nullable=False),
    Column("folder", Text, nullable=False, index=True),
    Column("schema", Text),
    Column("rows", BigInteger),
    Column("details", JSON, nullable=False),
    Column("job_id", ForeignKey("jobs.id")),
    Column("created", Text, nullable=False),
    Column("expired", Boolean, nullable=False, server_default=false()),
    UniqueConstraint("resource_id", "number"),
)

files = Table(
    "files",
    metadata,
    Column("version_id", ForeignKey("versions.id"), primary_key=True),
    Column("path", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("rows", BigInteger),
    Column("checksum", BigInteger),
    Column("digest", Text),
)

# What each version of a linked table did to the list of its outside files.
linked_files = Table(
    "linked_files",
    metadata,
    Column("version_id", ForeignKey("versions.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("details", JSON, nullable=False),
)

# `job_id` is the last job to answer for the output, even if that job added no version.
heads = Table(
    "heads",
    metadata,
    Column("resource_id", ForeignKey("resources.id"), primary_key=True),
    Column("branch", Text, primary_key=True),
    Column("version_id", ForeignKey("versions.id")),
    Column("champion_id", ForeignKey("versions.id")),
    Column("job_id", ForeignKey("jobs.id")),
)

job_inputs = Table(
    "job_inputs",
    metadata,
    Column("job_id", ForeignKey("jobs.id"), primary_key=True),
    Column("version_id", ForeignKey("versions.id"), primary_key=True),
)

# `store` is a digest of the tracking URI, which may hold credentials. With the suffix
# ":champion", the row says that MLflow's alias points at this version.
registrations = Table(
    "registrations",
    metadata,
    Column("version_id", ForeignKey("versions.id"), primary_key=True),
    Column("store", Text, primary_key=True),
    Column("model_uri", Text, nullable=False),
)

# `expires` is in seconds since 1970, by the database's clock.
leases = Table(
    "leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("holder", JSON, nullable=False),
    Column("locks", JSON, nullable=False),
    Column("folders", JSON, nullable=False),
    Column("version_ids", JSON, nullable=False),
    Column("expires", Float, nullable=False),
    Column("is_revoked", Boolean, nullable=False),
)

# Outside tables that an alias is read from or published to. The alias may have no version yet.
links = Table(
    "links",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("direction", Text, nullable=False),
    Column("settings", JSON, nullable=False),
)
