"""Compares the rows of two datasets in DuckDB, which spills to disk what does not fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line
from cupola.data.dataset_view import DatasetView
from cupola.data.duckdb_streams import RowStream, open_duckdb, read_error


@dataclass(frozen=True)
class RowDiff:
    """Counts the rows that differ in the columns that both sides have, and holds a few of them."""

    key: list[str]
    removed: int
    added: int
    changed: int
    unchanged: int
    changed_columns: dict[str, int]
    """It gives the number of changed rows in which each column differs."""
    ambiguous_keys: int
    """So many keys repeat among the rows that differ. Their rows count as removed and added."""
    removed_rows: pa.Table
    added_rows: pa.Table
    changed_from: pa.Table
    changed_to: pa.Table
    """Each row is what the row at that position in `changed_from` became."""

    @property
    def counts(self) -> dict[str, int]:
        """Return the number of rows of each kind. With no key, none counts as changed."""
        kinds = ("added", "removed", "changed", "unchanged")
        return {kind: getattr(self, kind) for kind in kinds}


def diff_rows(
    old: DatasetView, new: DatasetView, columns: Sequence[str], key: Sequence[str], examples: int
) -> RowDiff:
    """Compare these columns. Order does not count, null equals null, and NaN equals NaN.

    Equal rows cancel one for one. Of those that remain, two with the same key are one changed row.
    """
    shared = {*old.row_ranges} & {*new.row_ranges}  # So an append costs only its own rows.
    streams = {}
    for side, view in {"old_rows": old, "new_rows": new}.items():
        own = tuple(part for part in view.row_ranges if part not in shared)
        streams[side] = _numbered(replace(view, row_ranges=own, schema=view.schema.select(columns)))
    types = list(zip(*(stream.schema.types for stream in streams.values()), strict=True))
    keys = [columns.index(name) for name in key]
    with open_duckdb() as connection:
        for side, stream in streams.items():
            connection.register(side, stream)
        try:
            _find_differing_rows(connection, types, keys)
            return _summarise(connection, columns, keys, examples, old.rows)
        except duckdb.Error as error:
            failure = CupolaError(f"The rows could not be compared: {first_line(error)}")
            raise read_error(streams.values()) or failure from None


def _numbered(view: DatasetView) -> RowStream:
    """Stream a view with numbered columns, so that no user's name is read as SQL."""
    types = view.verified().schema.to_arrow().types
    names = [f"c{position}" for position in range(len(types))]
    schema = pa.schema(zip(names, types, strict=True))
    return RowStream(schema, lambda: (batch.rename_columns(names) for batch in view.batches()))


def _find_differing_rows(
    connection: duckdb.DuckDBPyConnection,
    types: Sequence[tuple[pa.DataType, pa.DataType]],
    keys: Sequence[int],
) -> None:
    """Fill the table `differing`. Its `n` is how many more times the new side has that row."""
    sides = [
        ", ".join(f"{_comparable(f'c{i}', *pair[::order])} AS c{i}" for i, pair in enumerate(types))
        for order in (1, -1)
    ]
    names = _names(range(len(types)))
    by_key = f"OVER (PARTITION BY {_names(keys)})"
    pairing = "false AS is_changed, false AS is_ambiguous"
    if keys:
        pairing = f"""
            sum(abs(n)) {by_key} = 2 AND sum(n) {by_key} = 0 AS is_changed,
            sum(abs(n)) {by_key} > 2 AND abs(sum(n) {by_key}) < sum(abs(n)) {by_key} AS is_ambiguous
        """
    connection.execute(f"""
        CREATE TABLE differing AS SELECT *, {pairing} FROM (
            SELECT {names}, sum(side)::BIGINT AS n FROM (
                SELECT {sides[0]}, -1 AS side FROM old_rows
                UNION ALL SELECT {sides[1]}, 1 FROM new_rows
            ) GROUP BY {names} HAVING n <> 0
        )
    """)


def _summarise(
    connection: duckdb.DuckDBPyConnection,
    columns: Sequence[str],
    keys: Sequence[int],
    examples: int,
    old_rows: int,
) -> RowDiff:
    def figures(sql: str) -> list[int]:
        return [int(figure or 0) for figure in connection.execute(sql).fetchall()[0]]

    def first_rows(condition: str, count: int) -> pa.Table:
        """Changed rows have unique keys, so both of their sides sort alike."""
        order = _names(keys or range(min(len(columns), 20)))
        rows = connection.sql(
            f"SELECT {_names(range(len(columns)))}, abs(n) FROM differing WHERE {condition} "
            f"ORDER BY {order} LIMIT {min(examples, count)}"
        ).to_arrow_table()
        repeats = enumerate(rows.columns[-1].to_pylist())
        positions = [row for row, times in repeats for _ in range(min(times, examples))][:examples]
        values = rows.take(pa.array(positions, pa.int64())).columns[:-1]
        return pa.table(values, list(columns))

    removed, added, changed = figures(
        "SELECT sum(-n) FILTER (n < 0 AND NOT is_changed), "
        "sum(n) FILTER (n > 0 AND NOT is_changed), "
        "count(*) FILTER (n > 0 AND is_changed) FROM differing"
    )
    ambiguous, changed_columns = 0, {}
    if keys:
        distinct = f"SELECT DISTINCT {_names(keys)} FROM differing WHERE is_ambiguous"
        [ambiguous] = figures(f"SELECT count(*) FROM ({distinct})")
    if changed:
        differences = (f"count_if(a.c{i} IS DISTINCT FROM b.c{i})" for i in range(len(columns)))
        same_key = " AND ".join(f"a.c{i} IS NOT DISTINCT FROM b.c{i}" for i in keys)
        counts = figures(
            f"SELECT {', '.join(differences)} FROM (FROM differing WHERE is_changed AND n < 0) a "
            f"JOIN (FROM differing WHERE is_changed AND n > 0) b ON {same_key}"
        )
        changed_columns = {name: n for name, n in zip(columns, counts, strict=True) if n}
    return RowDiff(
        [columns[position] for position in keys],
        removed,
        added,
        changed,
        old_rows - removed - changed,
        changed_columns,
        ambiguous,
        first_rows("n < 0 AND NOT is_changed", removed),
        first_rows("n > 0 AND NOT is_changed", added),
        first_rows("n < 0 AND is_changed", changed),
        first_rows("n > 0 AND is_changed", changed),
    )


def _comparable(column: str, own: pa.DataType, other: pa.DataType) -> str:
    """Return SQL for a column in a form that both sides share, and that merges no two values."""
    is_a, both = pa.types, (own, other)
    if own == other and not _holds_map(own):
        return column
    if nested := _comparable_items(column, own, other):
        return nested
    if all(map(is_a.is_integer, both)):
        return f"{column}::BIGINT"
    if all(map(is_a.is_floating, both)):
        return f"{column}::DOUBLE"
    if all(is_a.is_timestamp(kind) or is_a.is_date(kind) for kind in both):
        return f"{column}::TIMESTAMP"
    if is_a.is_floating(own) and _is_number(other):
        return _float_text(column)
    text = f"{column}::VARCHAR"
    if is_a.is_decimal(own) and own.scale and _is_number(other):
        text = f"rtrim(rtrim(regexp_replace({text}, '^(-?)[.]', '\\10.'), '0'), '.')"
    if _is_number(own) and is_a.is_floating(other):  # A float may print with an exponent.
        as_float = _float_text(f"{column}::VARCHAR::DOUBLE")
        kind = f"DECIMAL(38, {getattr(own, 'scale', 0)})"
        return f"if(TRY_CAST({as_float} AS {kind}) = {column}, {as_float}, {text})"
    return text


def _comparable_items(column: str, own: pa.DataType, other: pa.DataType) -> str | None:
    """Do as `_comparable` for the parts of two lists, maps or structs, if their shapes agree."""
    is_a, both = pa.types, (own, other)
    if all(is_a.is_list(kind) or is_a.is_large_list(kind) for kind in both):
        value = _comparable("item", own.value_type, other.value_type)
        return f"list_transform({column}, lambda item: {value})"
    if all(map(is_a.is_map, both)):  # The order of a map's entries means nothing.
        key = _comparable("item['key']", own.key_type, other.key_type)
        value = _comparable("item['value']", own.item_type, other.item_type)
        entries = (
            f"list_transform(map_entries({column}), lambda item: {{'k': {key}, 'v': {value}}})"
        )
        return f"map_from_entries(list_sort({entries}))"
    if all(map(is_a.is_struct, both)) and own.names == other.names:
        names = ["'" + name.replace("'", "''") + "'" for name in own.names]
        fields = (
            f"{name}: {_comparable(f'{column}[{name}]', mine.type, theirs.type)}"
            for name, mine, theirs in zip(names, own, other, strict=True)
        )
        return f"if({column} IS NULL, NULL, {{{', '.join(fields)}}})"
    return None


def _holds_map(kind: pa.DataType) -> bool:
    parts = (kind.field(position).type for position in range(kind.num_fields))
    return bool(pa.types.is_map(kind) or any(map(_holds_map, parts)))


def _float_text(number: str) -> str:
    return f"regexp_replace(({number} + 0)::VARCHAR, '[.]0$', '')"  # -0.0 + 0 is 0.0.


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _names(positions: Sequence[int]) -> str:
    return ", ".join(f"c{position}" for position in positions)
