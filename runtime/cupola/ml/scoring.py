"""Batch scoring: a table in, the kept columns and the predictions out."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, overload

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cupola.core.batches import BatchFunction, map_frame, map_view, write_view
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.schema import Schema, quoted
from cupola.core.view import DatasetView
from cupola.ml.tables import as_table, session
from cupola_adapters import BoosterModelAdapter, vectors
from palantir_models import ModelAdapter

Predict = Callable[[pa.RecordBatch], list[pa.Array]]
Keep = str | Sequence[str] | None


class Destination(Protocol):
    def write_dataframe(self, df: DataFrame) -> None: ...

    def write_files(self, schema: Schema, write: Callable[[Path], None]) -> None:
        """`write` fills the folder that it is given with Parquet files of this schema."""


@overload
def score(data: Any, model: ModelAdapter, keep: Keep = None, into: None = None) -> DataFrame: ...
@overload
def score(data: Any, model: ModelAdapter, keep: Keep = None, *, into: Any) -> None: ...
def score(data: Any, model: ModelAdapter, keep: Keep = None, into: Any = None) -> DataFrame | None:
    """Score every row once.

    Args:
        data: A transform's input, a `Workspace` dataset, or a Spark, pandas-on-Spark or pandas
            frame. An input or dataset is fastest, because its files are read directly.
        model: A `BoosterModelAdapter`, or any adapter with one pandas input and output.
        keep: The input columns to carry along; all, by default.
        into: A transform's output, or a new folder for Parquet files. This is faster than writing
            the Spark DataFrame that is returned without it.
    """
    if not isinstance(model, ModelAdapter):
        raise CupolaError(
            f"score takes a model adapter; got a {type(model).__name__}. "
            "Wrap a booster as BoosterModelAdapter(booster, features=...)."
        )
    destination: Destination | None = _Folder(into) if isinstance(into, str | PathLike) else into
    table = as_table(data)
    source = table.schema if isinstance(table, DatasetView) else Schema.from_spark(table.schema)
    kept = _kept(keep, list(source.types))
    # A subclass that changes predict() must be run through it.
    is_plain = type(model).predict is BoosterModelAdapter.predict
    booster = model if is_plain and isinstance(model, BoosterModelAdapter) else None
    read, added, predict = (
        _for_booster(booster, source) if booster else _for_any(model, table, source)
    )
    function = _carrying(source, kept, read, added, predict, runs_in_threads=bool(booster))

    if not isinstance(table, DatasetView):
        scored = _with_udf(table, booster, kept, read) if booster else map_frame(table, function)
    elif destination is None:
        scored = map_view(table, function, session())
    else:
        destination.write_files(
            function.returns, lambda folder: write_view(table, function, folder)
        )
        return None
    if destination is None:
        return scored
    destination.write_dataframe(scored)
    return None


def _kept(keep: Keep, columns: list[str]) -> list[str]:
    kept = columns if keep is None else [keep] if isinstance(keep, str) else list(keep)
    for name in set(kept) - set(columns):
        raise CupolaError(
            f"keep= names {name!r}, which the input lacks.{did_you_mean(name, columns)}"
        )
    return list(dict.fromkeys(kept))


def _for_booster(model: BoosterModelAdapter, source: Schema) -> tuple[list[str], Schema, Predict]:
    scorer = model.scorer
    read = scorer.encoder.columns_read(source.types)
    if vector := scorer.encoder.vector_column(source.types):
        vectors.check_order(source.to_spark()[vector].metadata, model.features)
    # With no rows, this refuses a wrong type before any task starts.
    scorer.encoder.encode_arrow(
        {f.name: pa.nulls(0, f.type) for f in source.select(read).to_arrow()}
    )

    def predict(batch: pa.RecordBatch) -> list[pa.Array]:
        return scorer.score({name: batch[name] for name in read})[0]

    return read, Schema.from_arrow(scorer.outputs.schema), predict


def _for_any(
    model: ModelAdapter, table: DatasetView | DataFrame, source: Schema
) -> tuple[list[str], Schema, Predict]:
    from palantir_models._batch_inference import PandasInference, to_columns

    inference = PandasInference(model, {})
    returned, repeated = inference.probe(table, source)
    added = returned.select([name for name in returned.types if name not in repeated])
    schema = added.to_arrow()

    def predict(batch: pa.RecordBatch) -> list[pa.Array]:
        result = inference.run(batch).sort_index()
        if result.index.tolist() != list(range(len(batch))):
            raise CupolaError(
                f"{type(model).__name__} returned {len(result)} rows for {len(batch)}, or another "
                "index, so they cannot be matched up. Use DistributedInferenceWrapper instead."
            )
        return to_columns(result, schema)

    return list(source.types), added, predict


def _carrying(
    source: Schema,
    kept: list[str],
    read: list[str],
    added: Schema,
    predict: Predict,
    runs_in_threads: bool,
) -> BatchFunction:
    taken = {name.lower() for name in added.types}
    if clashes := [name for name in kept if name.lower() in taken]:
        raise CupolaError(
            f"The model's output has {listed(clashes)}, and so does the input. "
            "Rename it there, or leave it out with keep=."
        )
    returns = source.select(kept).joined(added)
    names = list(returns.types)

    def apply(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([*(batch[name] for name in kept), *predict(batch)], names=names)

    needed = {*kept, *read}
    reads = source.select([name for name in source.types if name in needed])
    return BatchFunction(reads, returns, apply, runs_in_threads=runs_in_threads)


def _with_udf(
    frame: DataFrame, model: BoosterModelAdapter, kept: list[str], read: list[str]
) -> DataFrame:
    """Only the features cross to Python; the kept columns wait in the JVM."""
    carried = [F.col(quoted(name)) for name in kept]
    scored = frame.select(*carried, model.udf()(*read).alias("cupola_scores"))
    return scored.select(*carried, "cupola_scores.*")


class _Folder:
    """It appears whole or not at all."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path).resolve()
        if self._path.exists() and (self._path.is_file() or any(self._path.iterdir())):
            raise CupolaError(f"{self._path} already exists. Give into= a new folder.")

    def write_dataframe(self, df: DataFrame) -> None:
        self.write_files(Schema(), lambda folder: df.write.parquet(f"file://{folder}"))

    def write_files(self, schema: Schema, write: Callable[[Path], None]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._path.parent, prefix=".cupola-") as scratch:
            Path(scratch).chmod(self._path.parent.stat().st_mode)  # Executors may be other users.
            write(Path(scratch) / "draft")
            (Path(scratch) / "draft").replace(self._path)
