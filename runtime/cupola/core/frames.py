"""Conversion between pandas and Arrow, with the results that Spark's own conversion gives."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError
from cupola.core.schema import check_column_names

_EXACT_IN_A_DOUBLE = 2**53


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Timestamps lose their zone, as in `toPandas`; unlike there, long ids keep their digits."""
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_timestamp(column.type) and column.type.tz:
            frame[name] = frame[name].dt.tz_convert(None)
        elif column.type == pa.int64() and column.null_count and _loses_digits(column):
            frame[name] = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return frame


def from_pandas(frame: pd.DataFrame) -> pa.Table:
    """A named index becomes columns, and timestamps with no zone are taken to be UTC."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    check_column_names(map(str, frame.columns))
    columns = {str(name): column_to_arrow(values) for name, values in frame.items()}
    for name, column in columns.items():
        if pa.types.is_timestamp(column.type):
            columns[name] = column.cast(pa.timestamp("us", "UTC"), safe=False)
    return pa.table(columns)


def column_to_arrow(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise CupolaError(
            f"Column {values.name!r} has no single type ({error.args[0]}). "
            "Convert it with astype first."
        ) from error


def _loses_digits(column: pa.ChunkedArray) -> bool:
    bounds = pc.min_max(column).as_py().values()
    return any(abs(bound or 0) > _EXACT_IN_A_DOUBLE for bound in bounds)
