"""Finds the columns of a classic Spark frame that come unchanged from local Parquet files.

No expression is interpreted here. Spark runs the whole query, and gives each row's file and row
number in place of those columns. A plan with any step that is not listed here is left alone.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from zlib import crc32

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cupola.data.schema import quoted
from cupola.spark.session import is_connect

MIN_BYTES = 4 << 20
MIN_COLUMNS = 4
"""With less than these, planning costs more than it saves."""

_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
# Arrow and Spark read these alike, whatever the session's settings.
_TYPES = ("boolean", "byte", "short", "integer", "long", "float", "double", "string")
_HARMLESS_METADATA = {"comment", "ml_attr"}
_KEEP_COLUMNS = ("Filter", "Sample", "SubqueryAlias", "View", "ResolvedHint")
# For each kind of join, the sides whose columns it never fills with nulls.
_WHOLE_SIDES = {
    **dict.fromkeys(["Inner$", "Cross$"], (0, 1)),
    **dict.fromkeys(["LeftOuter$", "LeftSemi$", "LeftAnti$"], (0,)),
    "RightOuter$": (1,),
}
_KEEP_ORDER = ("Project", "Filter", "Sample", "ArrowEvalPython", "BatchEvalPython")
_BROADCAST_JOINS = ("BroadcastHashJoin", "BroadcastNestedLoopJoin")
_ROWS_KEPT_TOGETHER = 1 << 20
_KEEP_ROWS = ("Project", "SubqueryAlias", "View")
_RUN = 4096
_MAX_FILES_LISTED = 1000
_PLACE = "cupola_place"

Path = tuple[int, ...]
"""Leads from a plan's root to a node, by the position of each child."""


@dataclass(frozen=True)
class ParquetScan:
    """Divides a frame's columns between Spark and a direct read of its files."""

    places: DataFrame
    """Has `file`, `row` and then the `computed` columns. A file's rows come in rising runs."""
    computed: list[str]
    stored: dict[str, str]
    """The name in the files of each other column."""
    uris: dict[int, str] | None
    """The file that each value of `file` stands for, unless the values are URIs themselves."""
    run: int
    """How many rows each place stands for, as far as its file goes."""


class _Node(NamedTuple):
    kind: str
    fields: dict[str, Any]
    children: list["_Node"]


def find_scan(frame: DataFrame, names: Sequence[str]) -> ParquetScan | None:
    """Return a way to read these columns partly from files, or None if Spark must give them all."""
    if len(names) < MIN_COLUMNS or is_connect(frame.sparkSession) or frame.isStreaming:
        return None
    try:
        return _find_scan(frame, names)
    except (Py4JError, PySparkException):  # These are Spark's internals, which platforms change.
        return None


def _find_scan(frame: DataFrame, names: Sequence[str]) -> ParquetScan | None:
    spark, execution = frame.sparkSession, frame._jdf.queryExecution()
    plan = execution.analyzed()
    # A cached frame must give the rows that it holds, and its plan has no scan.
    if execution.withCachedData().toString().find("InMemoryRelation") >= 0:
        return None
    if spark.conf.get("spark.sql.caseSensitive") != "false":
        return None
    top = _catalyst(frame).plans.logical.Project(plan.output(), plan)
    root = _parsed(iter(json.loads(top.toJSON())))
    ids = dict(zip(frame.columns, _passed_on(root), strict=True))
    scans = list(_scans(root.children[0], {name: ids[name] for name in names}, ()))
    path, columns = max(scans, key=lambda scan: len(scan[1]), default=((), {}))
    nodes = [plan]
    for position in path:
        nodes.append(nodes[-1].children().apply(position))
    if len(columns) < MIN_COLUMNS or not _is_local_parquet(nodes[-1].relation()):
        return None
    in_folders = {name.lower() for name in nodes[-1].relation().partitionSchema().fieldNames()}
    stored = {name: own for name, own in columns.items() if own.lower() not in in_folders}
    computed = [name for name in names if name not in stored]
    placed, uris = _with_place(frame, nodes, path), _uris_by_checksum(nodes[-1].relation())
    run = 1
    if not computed and all(node.nodeName() in _KEEP_ROWS for node in nodes[:-1]):
        placed, run = placed.where(f"{_PLACE}.row_index % {_RUN} = 0"), _RUN
    places = placed.select(
        F.expr(f"crc32({_PLACE}.file_name)" if uris else f"{_PLACE}.file_path").alias("file"),
        F.col(f"{_PLACE}.row_index").alias("row"),
        *(F.col(quoted(name)).alias(f"c{i}") for i, name in enumerate(computed)),
    )
    if not _keeps_order(places._jdf.queryExecution().sparkPlan()):
        places = places.repartition("file", F.floor(places["row"] / _ROWS_KEPT_TOGETHER))
        places = places.sortWithinPartitions("file", "row")
    return ParquetScan(places, computed, stored, uris, run)


def _parsed(nodes: Iterator[dict[str, Any]]) -> _Node:
    """Rebuild a tree from Spark's JSON, which lists each node before its children."""
    fields = next(nodes)
    children = [_parsed(nodes) for _ in range(fields["num-children"])]
    return _Node(fields["class"].rpartition(".")[2], fields, children)


def _passed_on(project: _Node) -> dict[int, int]:
    """Map the id of each column that a projection only selects or renames to that of its input."""
    found = {}
    for expression in project.fields["projectList"]:
        *aliases, last = (node["class"].rpartition(".")[2] for node in expression)
        if last == "AttributeReference" and set(aliases) <= {"Alias"}:
            found[expression[0]["exprId"]["id"]] = expression[-1]["exprId"]["id"]
    return found


def _scans(node: _Node, ids: dict[str, int], path: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield each relation that these columns come unchanged from, with their names there."""
    if node.kind == "LogicalRelation":
        stored = {
            column["exprId"]["id"]: column["name"]
            for [column] in node.fields["output"]
            if column["dataType"] in _TYPES and column["metadata"].keys() <= _HARMLESS_METADATA
        }
        yield path, {name: stored[each] for name, each in ids.items() if each in stored}
        return
    sides: Sequence[int] = (0,) if node.kind in ("Project", *_KEEP_COLUMNS) else ()
    if node.kind == "Project":
        inputs = _passed_on(node)
        ids = {name: inputs[each] for name, each in ids.items() if each in inputs}
    elif node.kind == "Join":
        kind = (node.fields["joinType"] or {}).get("object", "")
        sides = _WHOLE_SIDES.get(kind.rpartition(".")[2], ())
    for side in sides:
        yield from _scans(node.children[side], ids, (*path, side))


def _is_local_parquet(relation: Any) -> bool:
    files = relation.location()
    return (
        relation.fileFormat().getClass().getName() == _PARQUET
        and files.getClass().getSimpleName() == "InMemoryFileIndex"  # All are under its roots.
        and relation.sizeInBytes() >= MIN_BYTES
        and all(root.startswith("file:") for root in files.rootPaths().mkString("\n").split("\n"))
    )


def _uris_by_checksum(relation: Any) -> dict[int, str] | None:
    """Key the files by their names, if those differ. A number crosses faster than a URI."""
    if len(files := relation.inputFiles()) > _MAX_FILES_LISTED:
        return None
    names = {uri: uri.rpartition("/")[2] for uri in files}
    # Versions of Spark differ in how they escape other characters.
    plain = {
        crc32(n.encode()): uri for uri, n in names.items() if re.fullmatch(r"[\w.-]+", n, re.A)
    }
    return plain if len(plain) == len(names) else None


def _with_place(frame: DataFrame, nodes: Sequence[Any], path: Path) -> DataFrame:
    """Return the frame with the scan's `_metadata` column, which joins and views would hide."""
    jvm: Any = frame.sparkSession._jvm
    project = _catalyst(frame).plans.logical.Project

    def as_list(items: Any) -> Any:
        return jvm.java.util.ArrayList(jvm.scala.collection.JavaConverters.seqAsJavaList(items))

    def with_place(columns: Any, child: Any) -> Any:
        (extended := as_list(columns)).add(place)
        return project(jvm.PythonUtils.toSeq(extended), child)

    place, plan = nodes[-1].metadataOutput().head(), nodes[-1].withMetadataColumns()
    for node, position in reversed(list(zip(nodes, path, strict=False))):
        if node.nodeName() == "Project":
            plan = with_place(node.projectList(), plan)
        else:
            (children := as_list(node.children())).set(position, plan)
            plan = node.withNewChildren(jvm.PythonUtils.toSeq(children))
    dataset = getattr(jvm, frame._jdf.getClass().getName())
    rows = dataset.ofRows(frame.sparkSession._jsparkSession, with_place(nodes[0].output(), plan))
    return DataFrame(rows, frame.sparkSession).toDF(*frame.columns, _PLACE)


def _keeps_order(node: Any) -> bool:
    """Tell whether a physical plan streams the scan's rows as they are in the files."""
    name, children = node.nodeName(), node.children()
    if name in _BROADCAST_JOINS:
        return _keeps_order(children.apply(int(node.buildSide().toString() == "BuildLeft")))
    if name in _KEEP_ORDER:
        return _keeps_order(children.head())
    return name.startswith("Scan parquet") and "row_index" in node.output().toString()


def _catalyst(frame: DataFrame) -> Any:
    jvm: Any = frame.sparkSession._jvm
    return jvm.org.apache.spark.sql.catalyst
