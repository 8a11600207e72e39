"""Finds the subqueries of a filter, and the tables that they read, with DuckDB's own parser."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb


def tables_in(condition: str) -> set[str]:
    """Name in lower case the tables that a condition's subqueries read."""
    tables = _nodes(_subqueries(condition), "BASE_TABLE", nested=True)
    return {table["table_name"].lower() for table in tables}


def subqueries_in(condition: str) -> list[str]:
    """Return the SQL of each subquery that is not inside another."""
    trees = ({"error": False, "statements": [each]} for each in _subqueries(condition))
    return [_call("json_deserialize_sql", json.dumps(tree)) for tree in trees]


@cache
def _subqueries(condition: str) -> list[Any]:
    """Return their syntax trees, or none if the condition does not parse."""
    tree = json.loads(_call("json_serialize_sql", f"SELECT (\n{condition}\n)"))
    return [node["subquery"] for node in _nodes(tree, "SUBQUERY", nested=False)]


def _nodes(tree: Any, kind: str, nested: bool) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        if tree.get("type") == kind:
            yield tree
        tree = [part for key, part in tree.items() if nested or key != "subquery"]
    for part in tree if isinstance(tree, list) else ():
        yield from _nodes(part, kind, nested)


def _call(function: str, text: str) -> str:
    with duckdb.connect(config={"threads": 1}) as connection:
        return str(connection.execute(f"SELECT {function}(?::VARCHAR)", [text]).fetchall()[0][0])
