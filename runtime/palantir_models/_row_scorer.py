"""Scores with a user's own adapter, which gives one output row for each input row."""

import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.data.pandas_conversion import series_to_arrow, to_pandas
from cupola.spark.tables import Table
from palantir_models._adapter import ModelAdapter
from palantir_models._batch_inference import (
    PandasInference,
    in_input_order,
    is_unchanged,
    to_column,
)


class RowScorer:
    """Gives the kept columns, as the adapter returns them if it does, and then the new ones."""

    def __init__(self, adapter: ModelAdapter, table: Table, kept: list[str]) -> None:
        self._inference = PandasInference(adapter, {})
        returned, repeated = self._inference.probe(table)
        added = [name for name in returned.types if name not in {*kept, *repeated}]
        carried = [name for name in kept if name not in returned.types]
        self.schema = table.schema.select(carried).joined(returned).select([*kept, *added])
        self._fields = self.schema.to_arrow()
        self._may_be_carried = set(carried) | set(repeated)

    def __call__(self, batch: pa.RecordBatch) -> list[pa.Array]:
        returned = self._inference.run(batch)
        if (result := in_input_order(returned, len(batch))) is None:
            raise CupolaError(
                f"{self._inference.adapter_name} returned {len(returned)} rows for {len(batch)}, "
                "or another index, so they cannot be matched up. Use DistributedInferenceWrapper "
                "instead."
            )
        self._inference.refuse_other_columns(result, [*self._fields.names, *batch.column_names])
        carried = self._may_be_carried.intersection(self._fields.names).difference(result.columns)
        for name in result.columns.intersection(batch.column_names):
            is_left_out = name not in self._fields.names
            if (carried or is_left_out) and not is_unchanged(result[name], batch[name]):
                if carried:
                    self._refuse_reordering(result[name], batch.select([name]))
                if is_left_out:
                    raise CupolaError(
                        f"{self._inference.adapter_name} changes the input's column {name!r} in "
                        "some rows, and keep= leaves it out. Add it to keep=."
                    )
        return [
            batch[field.name] if field.name in carried else to_column(result, field)
            for field in self._fields
        ]

    def _refuse_reordering(self, values: pd.Series, given: pa.RecordBatch) -> None:
        """Refuse the input's values in another order, as after a merge or `reset_index`."""
        if any(map(pa.types.is_nested, [*given.schema.types, series_to_arrow(values).type])):
            return
        counts = to_pandas(pa.table(given))[values.name].value_counts().to_dict()
        # A flag that is set in as many rows as it is cleared in would look the same.
        if len(counts) > 2 and values.value_counts().to_dict() == counts:
            raise CupolaError(
                f"{self._inference.adapter_name} returns {values.name!r} in another order under "
                "the input's index, so the rows cannot be matched up. Keep each row's index, or "
                "return all of the input's columns."
            )
