"""Finds the datasets that a parsed query reads, and refuses a query that reads anything else."""

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from cupola.engine.sql.statement import NotUnderstood

# These make rows from their arguments alone. Another function may read a table or a file.
_TABLE_FUNCTIONS = {
    *("explode", "explode_outer", "inline", "inline_outer", "json_tuple", "posexplode"),
    *("posexplode_outer", "range", "stack", "variant_explode", "variant_explode_outer"),
}
_HOW_TO_NAME = "Name a dataset by its path or RID in backticks, as in `/shop/orders`."


def datasets_read(query: exp.Expr, text: str) -> list[str]:
    """List the names that a query reads as tables, other than those that WITH defines.

    Raises:
        NotUnderstood: Spark could read something else, of whose changes no build would know.
    """
    for node in query.walk():
        if reason := _why_refused(node):
            raise NotUnderstood(reason, _offset_of(node))
    if not isinstance(query, exp.Query | exp.Values):
        raise NotUnderstood("Expected a query, such as SELECT.", _offset_of(query))
    scopes = {id(scope.expression): scope for scope in traverse_scope(query)}
    datasets: dict[str, str] = {}
    for table in sorted(query.find_all(exp.Table), key=_offset_of):
        if isinstance(table.this, exp.Func) or table.find_ancestor(exp.Hint):
            continue
        name, offset = table.name, _offset_of(table)
        if not table.db and name.lower() in _ctes_around(table, scopes):
            continue
        if table.db or not name or text[offset] != "`":
            written = ".".join(part.sql("spark") for part in table.parts)
            problem = f"{written} is not a dataset, and no WITH clause defines it."
            raise NotUnderstood(f"{problem} {_HOW_TO_NAME}", offset)
        if (other := datasets.setdefault(name.lower(), name)) != name:
            raise NotUnderstood(
                f"{other} and {name} differ only in case, so Spark would take them for one "
                "dataset. Spell them alike, or rename one.",
                offset,
            )
    return list(datasets.values())


def _offset_of(node: exp.Expr) -> int:
    """Return where a node starts, or the nearest one around it. Few kinds record their place."""
    starts = [each.meta["start"] for each in node.walk() if "start" in each.meta]
    return min(starts) if starts else _offset_of(node.parent) if node.parent else 0


def _function_name(function: exp.Func) -> str:
    """Return a function's name in lower case, whether or not sqlglot knows the function."""
    return (function.name if isinstance(function, exp.Anonymous) else function.sql_name()).lower()


def _ctes_around(table: exp.Expr, scopes: dict[int, Scope]) -> set[str]:
    """Return the names that WITH defines for a table, in lower case, as Spark compares them."""
    node = table.parent
    # The scope around a CTE also knows that CTE and the later ones, which its own query does not.
    while node and not isinstance(node, exp.CTE):
        if scope := scopes.get(id(node)):
            return {name.lower() for name in scope.cte_sources}
        node = node.parent
    return set()


def _why_refused(node: exp.Expr) -> str | None:
    if _is_table_keyword(node):
        return "Cupola cannot parse TABLE as a query. Write SELECT * FROM in its place."
    if isinstance(node, exp.DML | exp.DDL | exp.Into):
        return "An SQL transform only selects its output's rows. Remove what writes to a table."
    if isinstance(node, exp.QueryTransform):
        return "Cupola cannot know what a TRANSFORM script reads. Use a Python transform."
    is_source = node.arg_key == "this" and isinstance(node.parent, exp.Table | exp.Lateral)
    if is_source and isinstance(node, exp.Func) and _function_name(node) not in _TABLE_FUNCTIONS:
        return f"Cupola cannot know what {_function_name(node)}(...) reads. {_HOW_TO_NAME}"
    return None


def _is_table_keyword(node: exp.Expr) -> bool:
    """Recognise `TABLE name` and `TABLE(name)`, which sqlglot takes for an alias and a call."""
    if isinstance(node, exp.Anonymous):
        return _function_name(node) == "table"
    if not isinstance(node, exp.Identifier) or node.quoted or node.name.lower() != "table":
        return False
    if isinstance(column := node.parent, exp.Column) and isinstance(column.parent, exp.Alias):
        return not column.table and not isinstance(column.parent.parent, exp.Select)
    return isinstance(node.parent, exp.Table)
