"""Shows dates outside Python's years 1 to 9999, such as DuckDB's `infinity`, as text."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc


def far_dates_as_text(values: pa.Array) -> pa.Array:
    """Turn a date or timestamp column into text if it has such a value. Others are unchanged."""
    is_date = pa.types.is_date32(values.type)
    if not (is_date or (pa.types.is_timestamp(values.type) and values.type.unit == "us")):
        return values
    first, last = pa.array([datetime.min, datetime.max]).cast(values.type, safe=False)
    is_far = pc.or_(pc.less(values, first), pc.greater(values, last))
    if not is_far.true_count:
        return values
    far = values.filter(is_far)
    counts = far.view(pa.int32() if is_date else pa.int64())
    largest = 2 ** (counts.type.bit_width - 1) - 1
    infinities = {largest: "infinity", -largest: "-infinity"}
    zone = "" if is_date or not values.type.tz else "Z"
    texts = [
        infinities.get(count) or f"{moment}{zone}".replace("T", " ")
        for count, moment in zip(
            counts.to_pylist(), far.to_numpy(zero_copy_only=False), strict=True
        )
    ]
    near = pc.if_else(is_far, None, values).cast(pa.string())
    return pc.replace_with_mask(near, is_far.fill_null(False), pa.array(texts, pa.string()))


def displayable(column: pa.ChunkedArray) -> pa.Array:
    """Turn a few rows of a column into text where Python could not hold their dates."""
    values = far_dates_as_text(column.combine_chunks())
    try:
        values.to_pylist()
    except OverflowError:  # They are inside a list, a struct or a map.
        rows = (values[row : row + 1] for row in range(len(values)))
        return pa.array([" ".join(row.to_string().split()) for row in rows])
    return values
