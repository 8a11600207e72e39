"""Gives a query the datasets that it names in backticks, and streams its result."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from cupola.catalog.ownership import check_not_stored
from cupola.catalog.records import Version
from cupola.core.errors import CupolaError, listed
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.data.duckdb_streams import RowStream, open_duckdb, read_error
from cupola.fileio.user_paths import user_path
from cupola.links.replaced_files import reading_unreplaced
from cupola.project.linking import links
from cupola.project.query.spark_habits import check_spark_habits
from cupola.project.query.tokens import Token, tokenize
from cupola.project.references import look_up
from cupola.project.results import ExportResult
from cupola.workspace import Workspace

_FIRST_WORDS = {
    "select",
    "with",
    "from",
    "values",
    "describe",
    "summarize",
    "pivot",
    "unpivot",
    "(",
}
_HOW_TO_NAME = (
    "Name a dataset as in FROM `/shop/orders`. A shell runs what is in backticks between double "
    "quotes, so there write FROM '/shop/orders'."
)
_BEFORE_TABLE = {"from", "join", "describe", "summarize", "pivot", "unpivot"}
_ALIAS_PREFIXES = ("/", "ri.")
# The answer to these is a table's columns, which no plan shows.
_DESCRIBES = re.compile(r"\b(describe|show)\b|\(\s*desc\b", re.IGNORECASE)
_LOST_IN_ARROW = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE)\b(?!\")")
_BATCH_ROWS = 1 << 13
_SETTINGS = """
    SET default_null_order = 'nulls_first_on_asc_last_on_desc';
    SET python_enable_replacements = false;
    SET autoinstall_known_extensions = false;
    SET enable_external_access = false;
    SET lock_configuration = true
"""


@dataclass(frozen=True)
class QueryRows:
    """Holds a query's rows, which are computed as they are read, and notes on the query."""

    batches: pa.RecordBatchReader
    notes: list[str]


@contextmanager
def run_query(repo: Path, workspace: Workspace, query: str) -> Iterator[QueryRows]:
    """Yield the rows of one query, which can reach no file but through the datasets it names."""
    tokens = _with_paths_as_names(tokenize(query.removeprefix("\ufeff")))
    _check_is_one_query(tokens)
    notes, catalog = check_spark_habits(tokens), workspace.catalog
    versions, not_datasets = _versions_named(repo, workspace, tokens)
    names = [*not_datasets, *versions]
    spelling = dict(zip(names, _told_apart(names, "{} ({})"), strict=True))
    sql = "".join(
        _quoted(spelling.get(t.name, t.name)) if t.kind == "backticked" else t.text for t in tokens
    )
    with reading_unreplaced(catalog, list(versions.values())), open_duckdb() as connection:
        connection.execute(_SETTINGS)
        views = {spelling[n]: _readable(catalog.view(v), v, notes) for n, v in versions.items()}
        streams: list[RowStream] = []
        with _explaining_errors(streams, not_datasets):
            _register_columns_read(connection, sql, views, streams)
            relation = connection.sql(sql)
            for name, kind in zip(relation.columns, relation.types, strict=True):
                if _LOST_IN_ARROW.search(str(kind)):
                    raise CupolaError(f"The column {name} has the type {kind}. Cast it to text.")
            rows = relation.to_arrow_reader(_BATCH_ROWS)
        columns = _told_apart(rows.schema.names, "{}_{}")

        def batches() -> Iterator[pa.RecordBatch]:
            with _explaining_errors(streams, not_datasets):
                yield from (batch.rename_columns(columns) for batch in rows)

        schema = pa.schema(zip(columns, rows.schema.types, strict=True))
        yield QueryRows(pa.RecordBatchReader.from_batches(schema, batches()), notes)


def write_result(
    workspace: Workspace, rows: pa.RecordBatchReader, file: str | os.PathLike[str], verbatim: bool
) -> ExportResult:
    """Write a query's rows to a file outside the workspace, in the format of its extension."""
    from cupola.fileio.write import write_file

    target, written = user_path(file), 0
    check_not_stored(workspace.catalog.storage, workspace.storage_uri, storage.as_location(file))

    def counting() -> Iterator[pa.RecordBatch]:
        nonlocal written
        for batch in rows:
            written += len(batch)
            yield batch

    try:
        escaped = write_file(
            pa.RecordBatchReader.from_batches(rows.schema, counting()), target, verbatim
        )
    except pa.ArrowNotImplementedError as error:
        raise CupolaError(f"Cannot write {target}: {error}. Cast that column to text.") from error
    return ExportResult(target if isinstance(target, Path) else target.uri, written, escaped)


def _check_is_one_query(tokens: Sequence[Token]) -> None:
    words = [token.text.lower() for token in tokens if token.kind != "space"]
    while words[-1:] == [";"]:
        words.pop()
    if not words or words[0] not in _FIRST_WORDS or ";" in words:
        raise CupolaError(
            "Give one query that only reads, such as: SELECT * FROM `/shop/orders`. To store a "
            "result, write it to a file with --output, or write a transform."
        )


def _with_paths_as_names(tokens: Sequence[Token]) -> list[Token]:
    """Take `FROM '/shop/orders'` too, which is how DuckDB names a file and is safe in a shell."""
    changed, last_words = [], ["", ""]
    for token in tokens:
        is_table = last_words[-1] in _BEFORE_TABLE and last_words[-2] != "distinct"
        if is_table and token.kind == "string" and token.name.startswith(_ALIAS_PREFIXES):
            token = token._replace(kind="backticked")
        changed.append(token)
        last_words += [] if token.kind == "space" else [token.text.lower()]
    return changed


def _versions_named(
    repo: Path, workspace: Workspace, tokens: Sequence[Token]
) -> tuple[dict[str, Version], dict[str, CupolaError]]:
    """Return the backticked names that are datasets, and why each of the others is not.

    Those others are columns, unless DuckDB then asks for a table of that name.
    """
    known = {*workspace.catalog.heads(), *links(repo, workspace)}
    versions, errors = {}, {}
    for name in dict.fromkeys(token.name for token in tokens if token.kind == "backticked"):
        aliases = map(workspace.names.path_of, (name, name.rpartition("@")[0]))
        if name.startswith(_ALIAS_PREFIXES) or known.intersection(aliases):
            try:
                versions[name] = look_up(repo, workspace, name, "dataset")
            except CupolaError as error:
                errors[name] = error
    return versions, errors


def _readable(view: DatasetView, version: Version, notes: list[str]) -> DatasetView:
    """Return a verified view of the columns that Arrow reads, and note any others."""
    if not view.schema.types:
        raise CupolaError(
            f"{version} has no columns. If it holds raw files, import them without --raw."
        )
    schema = view.schema.without_spark_only_columns()
    if not schema.types:
        view.schema.check_readable_without_spark()
    if unread := view.schema.types.keys() - schema.types.keys():
        notes.append(f"Only Spark reads {listed(sorted(unread))} of {version}, so it is left out.")
    return replace(view, schema=schema).verified()


def _register_columns_read(
    connection: duckdb.DuckDBPyConnection,
    sql: str,
    views: Mapping[str, DatasetView],
    streams: list[RowStream],
) -> None:
    """Give DuckDB each dataset, with only the columns that the query's plan names.

    A stream cannot be asked for some of its columns. That the others do not matter is verified,
    by planning the query again without them.
    """

    def plan_with(views: Mapping[str, DatasetView]) -> tuple[Any, str]:
        for name, view in views.items():
            streams.append(RowStream(view.schema.to_arrow(), view.batches))
            connection.register(name, streams[-1])
        with suppress(duckdb.Error):
            [(_, plan)] = connection.execute(f"EXPLAIN (FORMAT JSON) {sql}").fetchall()
            return json.loads(plan), str(connection.sql(sql).description)
        return None, ""

    if not (whole := plan_with(views))[0] or _DESCRIBES.search(sql):
        return
    named = set(_texts_in(whole[0]))
    pruned = {}
    for name, view in views.items():
        first, *_ = types = view.schema.types
        read = [column for column in types if column in named] or [first]
        pruned[name] = replace(view, schema=view.schema.select(read))
    if pruned != views and plan_with(pruned) != whole:
        plan_with(views)


def _texts_in(plan: Any) -> Iterator[str]:
    if isinstance(plan, str):
        yield plan
    elif isinstance(plan, dict | list):
        for part in plan.values() if isinstance(plan, dict) else plan:
            yield from _texts_in(part)


@contextmanager
def _explaining_errors(
    streams: Sequence[RowStream], not_datasets: Mapping[str, CupolaError]
) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        message = str(error).partition("\n\nLINE ")[0].strip()
        if isinstance(error, duckdb.PermissionException) or "Table with name" in message:
            if missing := [name for name in not_datasets if name.lower() in message.lower()]:
                raise not_datasets[max(missing, key=len)] from None
            message = f"{message.splitlines()[0]}\n{_HOW_TO_NAME}"
        elif isinstance(error, duckdb.ParserException):
            message = f"{error}\nThis is DuckDB's SQL. {_HOW_TO_NAME}"
        elif isinstance(error, duckdb.CatalogException):
            message += "\nThis is DuckDB's SQL, which lacks some of Spark's functions and types."
        raise read_error(streams) or CupolaError(message) from None


def _told_apart(names: Sequence[str], numbered: str) -> list[str]:
    """Number the names that repeat in any case, which DuckDB and Spark take as the same."""
    taken, seen, unique = {name.lower() for name in names}, set(), []
    for name in names:
        if name.lower() in seen:
            candidates = (numbered.format(name, number) for number in count(1))
            name = next(each for each in candidates if each.lower() not in taken)
        taken.add(name.lower())
        seen.add(name.lower())
        unique.append(name)
    return unique


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
