"""Defines `SqlTransform`, which runs the query of an SQL file on Spark."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from cupola.core.tracebacks import set_origin
from cupola.data.schema import quoted
from cupola.engine.sql.statement import Statement, line_at
from transforms.api import Input, Output, Transform

_SETTINGS = {
    "spark.sql.runSQLOnFiles": "false",  # Whatever sqlglot saw, no file is read by its path.
    # Spark would replace `${name}`, even inside a string, by a setting, a variable or nothing.
    "spark.sql.variable.substitute": "false",
}
_LINE_IN_ERROR = re.compile(r"(?:; |\()line (\d+),? pos")


class SqlTransform(Transform):
    """Writes the rows of a query to a dataset.

    Each input is a temporary view that has the dataset's own name, so Spark gets the query as it is
    written, and resolves and reports each name itself.
    """

    def __init__(self, statement: Statement, source_file: Path, name: str) -> None:
        self.statement, self.source_file, self._name = statement, source_file, name
        inputs = {quoted(alias): Input(alias) for alias in statement.inputs}
        outputs = {"output": Output(statement.output)}
        super().__init__(self._write_query, inputs, outputs, statement.profiles)
        self.notes += [f"The property {key} is not applied" for key in statement.unused_properties]

    @property
    def name(self) -> str:
        """Return the file's path in the repository."""
        return self._name

    @property
    def home_modules(self) -> list[str]:
        """Name the file, which is all that the job's process needs to load."""
        return [self.name]

    def _write_query(self, ctx: Any, output: Any, **inputs: Any) -> None:
        from cupola.spark.settings import temporary_settings

        spark, query = ctx.spark_session, self.statement.query
        # Through Connect, the query is resolved again when it is written, so the views stay.
        with temporary_settings(spark, _SETTINGS), ExitStack() as views:
            for name, dataset in inputs.items():
                dataset.dataframe().createOrReplaceTempView(name)
                views.callback(_drop_view, spark, name)
            try:
                output.write_dataframe(spark.sql(query), output_format=self.statement.output_format)
            except Exception as error:
                first_line = line_at(query, len(query) - len(query.lstrip()))
                named = _LINE_IN_ERROR.search(str(error))
                line = max(int(named[1]) if named else 0, first_line)
                set_origin(error, (str(self.source_file), line))
                raise


def _drop_view(spark: Any, view: str) -> None:
    with suppress(Exception):  # Spark has stopped, and the job's own error says why.
        spark.sql(f"DROP VIEW IF EXISTS {view}")
