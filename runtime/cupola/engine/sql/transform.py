"""Defines `SqlTransform`, which runs the query of an SQL file on Spark."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.tracebacks import describe_failure, set_origin
from cupola.data.schema import quoted
from cupola.engine.sql.statement import Statement
from cupola.engine.sql.tokens import END
from transforms.api import Input, Output, Transform

# Spark would replace `${name}`, even inside a string, by a setting, a variable or nothing.
_SETTINGS = {"spark.sql.variable.substitute": "false"}
_LINE_IN_ERROR = re.compile(r"(?:; |\()line (\d+),? pos")


class SqlTransform(Transform):
    """Writes the rows of a query to a dataset.

    Each input is a temporary view that has the dataset's own name, so Spark gets the query as it is
    written, and resolves and reports each name itself.
    """

    def __init__(self, statement: Statement, file: Path, name: str) -> None:
        self.statement, self.file, self._name = statement, file, name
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

        spark, renamed = ctx.spark_session, self._renamed_views()
        # Through Connect, the query is resolved again when it is written, so the views stay.
        with temporary_settings(spark, _SETTINGS), ExitStack() as views:
            for name, dataset in inputs.items():
                view = renamed.get(name, name)
                dataset.dataframe().createOrReplaceTempView(view)
                views.callback(_drop_view, spark, view)
            try:
                rows = spark.sql(self._query(renamed))
                output.write_dataframe(rows, output_format=self.statement.output_format)
            except Exception as error:
                shown = _with_own_names(error, renamed)
                line = _LINE_IN_ERROR.search(str(error))
                set_origin(
                    shown, (str(self.file), int(line[1]) if line else self.statement.query_line)
                )
                if shown is error:
                    raise
                raise shown from error

    def _renamed_views(self) -> dict[str, str]:
        """Number the inputs whose names differ only in case, which Spark would take for one."""
        counts = Counter(name.lower() for name in self.inputs)
        alike = [name for name in self.inputs if counts[name.lower()] > 1]
        return {name: f"{name[:-1]}#{number}`" for number, name in enumerate(alike)}

    def _query(self, renamed: Mapping[str, str]) -> str:
        pairs = pairwise([*self.statement.query, END])
        qualifiers = [token for token, after in pairs if after.keyword == "."]
        names = [*self.statement.tables, *qualifiers]
        return self.statement.query_text({t: renamed[t.text] for t in names if t.text in renamed})


def _drop_view(spark: Any, view: str) -> None:
    with suppress(Exception):  # Spark has stopped, and the job's own error says why.
        spark.sql(f"DROP VIEW IF EXISTS {view}")


def _with_own_names(error: Exception, renamed: Mapping[str, str]) -> Exception:
    """Return the error, or if it shows a numbered view, one that names the dataset instead."""
    if not any(view in str(error) for view in renamed.values()):
        return error
    message = describe_failure(error, None)
    for name, view in renamed.items():
        message = message.replace(view, name)
    return CupolaError(message)
