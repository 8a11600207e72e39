"""Computes the aggregates that a dataset's checks need, each once, and merges their splits."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import pyarrow as pa

from cupola.engine.checks.aggregates import SPLITS
from cupola.engine.checks.database import ROWS, Database, Query
from cupola.engine.checks.duckdb_sql import Compiler, Condition


class Measurements:
    """Evaluates SQL about a whole dataset. `run` gives a query's rows from all of its splits."""

    def __init__(
        self, database: Database, compiler: Compiler, run: Callable[[Query], pa.Table]
    ) -> None:
        self._database, self._compiler, self._run = database, compiler, run
        self._known: set[str] = set()
        self._merged = (
            "(SELECT 1)"  # Then a table of one row, with a column for each that is known.
        )

    def passes(self, conditions: Sequence[Condition]) -> list[bool]:
        """Return each condition's verdict on the whole dataset."""
        verdicts = self.values(list(map(self._compiler.verdict, conditions)))
        return [column[0].as_py() for column in verdicts.columns]

    def values(self, expressions: Sequence[str]) -> pa.Table:
        """Return one row, with a column for each expression of the compiler's aggregates."""
        sql = ", ".join(expressions)
        passes = defaultdict(list)  # Those that need the same rows together share a query.
        for name, aggregate in self._compiler.aggregates_in(sql).items():
            if name not in self._known:
                lookups = frozenset(self._compiler.lookups_in(aggregate.partial))
                passes[aggregate.group_keys, lookups].append(name)
        for (group_keys, _), names in passes.items():
            self._measure(names, group_keys)
        return self._database.select(f"SELECT {sql} FROM {self._merged}")

    def _measure(self, names: Sequence[str], group_keys: tuple[str, ...]) -> None:
        aggregates = self._compiler.aggregates_in(" ".join(names))
        partials = ", ".join(f"{each.partial} AS {name}" for name, each in aggregates.items())
        sql = f"SELECT {partials} FROM {ROWS}"
        if group_keys:
            counts = ", ".join(f"count(CASE WHEN {n} THEN 1 END) AS {n}" for n in names)
            sql = f"SELECT {counts} FROM ({sql} GROUP BY {', '.join(group_keys)})"
        splits = self._run(self._compiler.query(sql, group_keys))
        merges = ", ".join(
            f"{each.merge.format(f'{SPLITS}.{name}')} AS {name}"
            for name, each in aggregates.items()
        )
        merged = f"SELECT * FROM {self._merged}, (SELECT {merges} FROM {SPLITS})"
        self._database.select(f"CREATE OR REPLACE TABLE merged AS {merged}", splits=splits)
        self._merged = "merged"
        self._known.update(names)
