"""Checks whether a vector is a plain assembly of the columns that its slots are named after."""

from collections.abc import Sequence
from operator import and_

import numpy as np
import pyarrow as pa

from cupola.spark.tables import SparkTable, Table
from cupola.spark.task_errors import plain_task_errors
from cupola_adapters import vectors
from cupola_adapters.encoder import family, to_numbers
from cupola_adapters.spark_fits import holds_columns


def is_assembly(table: Table, vector: str, names: Sequence[str]) -> bool:
    """Tell whether the vector's slots equal the named columns.

    Every row is compared, since a stage may keep the slots' names and change a few values.
    """
    if isinstance(table, SparkTable):
        with plain_task_errors():
            return bool(holds_columns(table.frame, vector, names))
    columns = table.table_schema.columns
    if not table.rows or vectors.is_recoded(columns[vector], columns):
        return False
    if not all(n in columns and family(table.type_of(n)) in ("numbers", "bool") for n in names):
        return False

    def is_equal(batch: pa.RecordBatch) -> bool:
        slots = vectors.unpack(vector, batch[vector], len(names))
        return all(
            np.array_equal(slot, to_numbers(name, batch[name]), equal_nan=True)
            for name, slot in zip(names, slots, strict=True)
        )

    return bool(table.aggregate([vector, *names], is_equal, and_))
