"""Completes, in Python tasks, the rows whose places in Parquet files a Spark query has given."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from cupola.data.parquet import conform, rebatched, rows_per_batch
from cupola.data.parquet_rows import RowPicker
from cupola.data.schema import Schema
from cupola.spark.arrow import Batches, map_batches
from cupola.spark.scan_plans import ParquetScan


def map_scan(
    scan: ParquetScan,
    reads: Schema,
    function: Callable[[Batches], Iterator[pa.RecordBatch]],
    returns: Schema,
) -> DataFrame:
    """Return a lazy frame of what `function` yields, given batches of the columns in `reads`."""
    whole = partial(_whole_rows, reads.to_arrow(), scan.stored, scan.computed, scan.uris, scan.run)
    return map_batches(
        scan.places, scan.places.columns, lambda read: function(whole(read)), returns.to_spark()
    )


def _whole_rows(
    schema: pa.Schema,
    stored: Mapping[str, str],
    computed: list[str],
    uris: Mapping[int, str] | None,
    run: int,
    places: Batches,
) -> Iterator[pa.RecordBatch]:
    with RowPicker(pa.schema(map(schema.field, stored)), stored) as picker:
        for batch in rebatched(places, max(1, rows_per_batch(len(schema)) // run)):
            files = pc.run_end_encode(batch["file"])
            spans = pairwise([0, *files.run_ends.to_pylist()])
            for file, (start, stop) in zip(files.values.to_pylist(), spans, strict=True):
                path = unquote(urlsplit(uris[file] if uris else file).path)
                rest = batch[start:stop]
                for picked in picker.take(path, rest["row"].to_numpy(), run):
                    others, rest = rest[: len(picked)].columns[2:], rest[len(picked) :]
                    columns = pa.record_batch([*picked.columns, *others], [*stored, *computed])
                    yield conform(columns, schema)
