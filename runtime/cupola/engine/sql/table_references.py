"""Finds the datasets that a query reads, from where each name stands among its tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cupola.engine.sql.tokens import END, NotUnderstood, Token

QUERY_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "(")

_FUNCTIONS_WITH_FROM = ("EXTRACT", "OVERLAY", "SUBSTR", "SUBSTRING", "TRIM")
_SET_OPERATORS = ("UNION", "EXCEPT", "MINUS", "INTERSECT", "ALL")
# Spark reserves almost no word, so a column may be called `from` or `join`.
_BEFORE_A_COLUMN = (".", "AS")
_AFTER_A_COLUMN = (".", ",", "AS", "FROM", "=", "<", ">", "<=", ">=", "<>", "!=", "IS", "IN")
# After these, a comma no longer separates tables.
_ENDS_OF_FROM = ("SELECT", "WHERE", "BY", "HAVING", "VALUES", "|>")


@dataclass
class _Node:
    """Holds a token and, if it is an opening parenthesis, all up to the closing one."""

    token: Token
    inside: list["_Node"] = field(default_factory=list)


def table_references(query: Sequence[Token]) -> list[Token]:
    """List each name that a query reads as a table, unless a WITH clause defines it.

    Raises:
        NotUnderstood: The query reads something other than a dataset, or it writes.
    """
    return list(_in_query(_nested(query), frozenset()))


def _nested(tokens: Sequence[Token]) -> list[_Node]:
    open_nodes = [_Node(END)]
    for token in tokens:
        if token.keyword != ")":
            open_nodes[-1].inside.append(node := _Node(token))
            if token.keyword == "(":
                open_nodes.append(node)
        elif open_nodes.pop().token is END:
            raise NotUnderstood("This ) closes nothing. Remove it, or add its (.", token.start)
    if len(open_nodes) > 1:
        raise NotUnderstood("This ( is never closed. Add its ).", open_nodes[-1].token.start)
    return open_nodes[0].inside


def _in_query(
    nodes: Sequence[_Node], ctes: frozenset[str], opened_by: str = "", is_table: bool = False
) -> Iterator[Token]:
    """Yield the references in a query, or in any pair of parentheses, which may hold one.

    `ctes` has the names that WITH clauses define here. `opened_by` is the word before the
    parentheses, and `is_table` tells whether they stand where a table does.
    """
    first = _token_at(nodes, 0)
    if first.keyword == "WITH" and _token_at(nodes, 1).is_name:
        yield from _in_with_clause(nodes[1:], ctes)
        return
    expects_table = is_table and first.keyword not in QUERY_STARTS[:-1]
    clause = "FROM" if expects_table else ""
    tokens = [END, *(node.token for node in nodes), END, END]
    for index, node in enumerate(nodes):
        before, token, after, second = tokens[index : index + 4]
        word = token.keyword
        if word == "(":
            yield from _in_query(node.inside, ctes, before.keyword, expects_table)
            expects_table = False
        elif expects_table:
            expects_table = word == "LATERAL"
            if word == "VALUES":
                clause = word
            elif not expects_table and _is_dataset(token, after, ctes):
                yield token
        elif word == ",":
            expects_table = clause == "FROM" or (clause == "VALUES" and after.kind == "backticked")
        elif (word, after.keyword) == ("|", ">"):  # Older releases of sqlglot split `|>`.
            clause = ""
        elif before.keyword in _BEFORE_A_COLUMN or after.keyword in _AFTER_A_COLUMN or after is END:
            continue
        elif word == "JOIN" or (word == "FROM" and _starts_a_clause(nodes, index, opened_by)):
            clause, expects_table = "FROM", True
        elif word == "TABLE":
            named = _token_at(nodes[index + 1].inside, 0) if after.keyword == "(" else after
            starts_a_query = before.keyword in _SET_OPERATORS or (before is END and second is END)
            expects_table = named.kind == "backticked" or starts_a_query
        elif word == "INSERT" and after.keyword in ("INTO", "OVERWRITE"):
            raise _not_a_query(token)
        elif _ends_from_clause(token, after, second):
            clause = ""


def _in_with_clause(nodes: Sequence[_Node], ctes: frozenset[str]) -> Iterator[Token]:
    """Yield the references in what follows WITH. A CTE hides its name from what comes after it."""
    is_recursive = nodes[0].token.keyword == "RECURSIVE" and _token_at(nodes, 1).keyword != "AS"
    name = nodes[is_recursive].token if len(nodes) > 1 else END
    for index, node in enumerate(nodes):
        if node.token.keyword == "(" and not _lists_columns(node):
            with_this = ctes | {name.value.lower()}
            yield from _in_query(node.inside, with_this if is_recursive else ctes)
            ctes, following = with_this, _token_at(nodes, index + 1)
            if following.keyword == ",":
                name = _token_at(nodes, index + 2)
            elif following.keyword in QUERY_STARTS:
                yield from _in_query(nodes[index + 1 :], ctes)
                return
            else:
                raise _not_a_query(nodes[min(index + 1, len(nodes) - 1)].token)


def _lists_columns(parentheses: _Node) -> bool:
    tokens = [node.token for node in parentheses.inside]
    return all(t.is_name for t in tokens[::2]) and all(t.keyword == "," for t in tokens[1::2])


def _starts_a_clause(nodes: Sequence[_Node], index: int, opened_by: str) -> bool:
    """Tell the FROM of a query from that of `EXTRACT(day FROM x)` or `IS DISTINCT FROM`."""
    two_before = [_token_at(nodes, index - distance).keyword for distance in (2, 1)]
    is_comparison = two_before in (["IS", "DISTINCT"], ["NOT", "DISTINCT"])
    is_argument = opened_by in _FUNCTIONS_WITH_FROM and nodes[0].token.keyword != "SELECT"
    return not is_comparison and not is_argument


def _ends_from_clause(token: Token, after: Token, second: Token) -> bool:
    return (
        token.keyword in _ENDS_OF_FROM
        or (token.keyword, after.keyword) == ("LATERAL", "VIEW")
        or (token.keyword, second.keyword) == ("WINDOW", "AS")
    )


def _is_dataset(token: Token, after: Token, ctes: frozenset[str]) -> bool:
    """Tell a dataset from a CTE or a function such as `range`, and refuse anything else.

    Spark would read a file or a table of its own catalog, and no build would know of its changes.
    """
    if token.is_name and after.keyword != ".":
        if token.value.lower() in ctes:
            return False
        if token.kind == "backticked" and token.value:
            return True
        if after.keyword == "(" and token.keyword != "IDENTIFIER":
            return False
    written = token.text + (after.text + "..." if after.keyword == "." else "")
    raise NotUnderstood(
        f"{written} is not a dataset, and no WITH clause defines it. Name a dataset by its path or "
        "RID in backticks, as in FROM `/shop/orders`.",
        token.start,
    )


def _not_a_query(token: Token) -> NotUnderstood:
    return NotUnderstood(
        f"Expected a query at {token.text}. An SQL transform only selects its output's rows.",
        token.start,
    )


def _token_at(nodes: Sequence[_Node], index: int) -> Token:
    return nodes[index].token if 0 <= index < len(nodes) else END
