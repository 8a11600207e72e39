"""One version of a dataset as plain data, readable with no catalog."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cupola.core.checksums import check_intact
from cupola.core.schema import Schema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession


class Span(NamedTuple):
    """Some of a file's rows."""

    file: str
    start: int
    stop: int


@dataclass(frozen=True)
class DatasetView:
    """Parquet files and their schema. Older files may lack columns that an append added."""

    spans: tuple[Span, ...] = ()
    schema: Schema = Schema()  # noqa: RUF009 - it is frozen
    entries: tuple[tuple[str, str], ...] = ()
    """Every file, Parquet or not: its path in the dataset, and where it is."""
    first_transaction: str | None = None
    is_partial: bool = False
    """It lacks the rows that an earlier incremental run has seen."""
    checksums: Mapping[str, int | None] = field(default_factory=dict, compare=False)
    """By where the file is."""

    @classmethod
    def of_files(cls, files: Sequence[Path], schema: Schema | None = None) -> Self:
        from cupola.core.parquet import open_parquet

        spans = tuple(Span(str(f.resolve()), 0, open_parquet(f).metadata.num_rows) for f in files)
        return cls(spans, schema or Schema.from_arrow(open_parquet(files[0]).schema_arrow))

    @staticmethod
    def behind(data: Any, mode: str | None = None) -> DatasetView | None:
        """The view of a transform's input, or of a DataFrame that is exactly that input."""
        if hasattr(type(data), "filesystem") and hasattr(type(data), "read"):
            data = data.read(mode)
        view = getattr(data, "__dict__", {}).get("_cupola_view", data)
        return view if isinstance(view, DatasetView) else None

    @property
    def files(self) -> list[str]:
        return [span.file for span in self.spans]

    @property
    def rows(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def __repr__(self) -> str:
        return f"<dataset of {self.rows:,} rows: {', '.join(self.schema.types)}>"

    def _repr_html_(self) -> str:
        return f"<p>{self.rows:,} rows</p>{self.head(10).to_pandas().to_html(index=False)}"

    def checked(self) -> Self:
        """A damaged footer can read as fewer rows, or as a column of nulls, with no error."""
        for file in self.files:
            check_intact(file, True, self.checksums.get(file))
        return self

    def without(self, earlier: DatasetView) -> DatasetView:
        seen = {file for _, file in earlier.entries}
        spans = tuple(span for span in self.spans if span.file not in seen)
        entries = tuple(entry for entry in self.entries if entry[1] not in seen)
        return replace(self, spans=spans, entries=entries, is_partial=bool(earlier.rows))

    def followed_by(self, later: DatasetView) -> DatasetView:
        schema = self.schema.extended_by(later.schema)
        spans, entries = self.spans + later.spans, self.entries + later.entries
        return DatasetView(spans, schema, entries, checksums={**self.checksums, **later.checksums})

    def arrow_dataset(self) -> Any:
        """For DuckDB, which needs at least one column."""
        import pyarrow as pa
        from pyarrow import dataset

        schema = self.schema.to_arrow() or pa.schema({"no columns": pa.bool_()})
        checked = dataset.ParquetFileFormat(page_checksum_verification=True)
        return dataset.dataset(self.files, schema, checked) if self.spans else schema.empty_table()

    def dataframe(self, spark: SparkSession) -> DataFrame:
        schema = self.schema.to_spark()
        if not self.spans:
            return spark.createDataFrame([], schema)
        frame = spark.read.schema(schema).parquet(*map(without_globs, self.files))
        vars(frame)["_cupola_view"] = self
        return frame

    def pandas(self) -> pd.DataFrame:
        from cupola.core.frames import to_pandas

        return to_pandas(self.arrow())

    def arrow(self) -> pa.Table:
        return self.batches().read_all()

    def head(self, rows: int) -> pa.Table:
        return self.reader(next(self.divided(rows), ()), self.schema.to_arrow()).read_all()

    def batches(self) -> pa.RecordBatchReader:
        return self.reader(self.spans, self.schema.to_arrow())

    def divided(self, rows: int) -> Iterator[list[Span]]:
        """All rows in order, in parts of this many. Only the last part may be smaller."""
        part: list[Span] = []
        room = rows
        for file, start, stop in self.spans:
            while start < stop:
                taken = min(room, stop - start)
                part.append(Span(file, start, start + taken))
                start, room = start + taken, room - taken
                if not room:
                    yield part
                    part, room = [], rows
        if part:
            yield part

    @staticmethod
    def reader(spans: Sequence[Span], schema: pa.Schema) -> pa.RecordBatchReader:
        import pyarrow as pa

        from cupola.core.parquet import read_rows

        batches = (batch for span in spans for batch in read_rows(*span, schema))
        return pa.RecordBatchReader.from_batches(schema, batches)


def without_globs(path: str) -> str:
    """Spark reads every path as a pattern, and a folder may well be called `work [old]`."""
    return "file://" + re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
