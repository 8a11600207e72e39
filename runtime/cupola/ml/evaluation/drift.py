"""Measures how a table's features differ from those that a model was trained on."""

import numpy as np
import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.ml.evaluation.defaults import booster_of
from cupola.ml.tables import TableLike, whole_table
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.arrays import Floats
from cupola_adapters.input_check import resolve_columns


def drift(data: TableLike, model: BoosterModelAdapter) -> pd.DataFrame:
    """Compare each feature in a table with the data that a model was trained on.

    `missing_in_training` is the share that was null or in no category. `null_rate` and
    `unseen_rate` are those shares now. `shift` is the population stability index of the other
    values: under 0.1 is usually called stable, and over 0.25 a real change.

    Args:
        data: A transform's input, or a Spark, pandas-on-Spark or pandas frame.
        model: A model from `train` or `tune`, or one that was given a sample as `reference`.

    Returns:
        A pandas frame with a row for each feature, the most changed first.

    Raises:
        CupolaError: The model has no profile of its training data, or the table lacks a feature
            or has no rows.

    Example:
        >>> drift(this_month, model).query("shift > 0.25")
    """
    encoder, profile = booster_of(model).scorer.encoder, model.profile
    if not profile:
        raise CupolaError(
            "This model has no profile of its training data. Models from train and tune do; "
            "otherwise give BoosterModelAdapter a sample as reference=."
        )
    table = whole_table(data, may_be_partial=True)
    read = resolve_columns(model.scorer.spec, table.table_schema)

    def count(batch: pa.RecordBatch) -> list[Floats]:
        encoded = encoder.encode_arrow({name: batch[name] for name in read})
        columns = zip(profile.items(), encoded.columns, strict=True)
        return [
            np.r_[len(batch), encoded.unseen.get(name, 0), each.counts(c)]
            for (name, each), c in columns
        ]

    totals = table.aggregate(read, count, lambda a, b: list(map(np.add, a, b)), len(profile))
    rows = {
        name: (each.missing, 1 - (n[1] + n[2:].sum()) / n[0], n[1] / n[0], each.shift(n[2:]))
        for (name, each), n in zip(profile.items(), totals, strict=True)
    }
    columns = ["missing_in_training", "null_rate", "unseen_rate", "shift"]
    found = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("feature")
    more_missing = found["null_rate"] + found["unseen_rate"] - found["missing_in_training"]
    return found.loc[
        (found["shift"].fillna(0) + more_missing.abs()).sort_values(ascending=False).index
    ]
