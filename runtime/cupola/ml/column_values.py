"""Normalises and checks a column's values, in the same way for training and for evaluation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError
from cupola_adapters.encoder import family, to_days, to_numbers


def of_role(role: str, name: str, column: pa.Array) -> pa.Array:
    """Check a column for its role, such as label or weight, and return it in that role's type."""
    values = plain(column)
    if values.null_count:
        raise CupolaError(f"The {role} column {name!r} has nulls. Fill them, or drop those rows.")
    if role in ("label", "group"):
        return values
    is_number = family(values.type) in ("numbers", "bool")
    if role != "time" and not is_number:
        raise CupolaError(f"The {role} column {name!r} holds {family(values.type)}. Convert it.")
    numbers = (to_numbers if is_number else to_days)(name, values).astype(np.float64)
    if not np.isfinite(numbers).all() or (role == "weight" and (numbers < 0).any()):
        wrong = "negative or infinite" if role == "weight" else "infinite"
        raise CupolaError(
            f"The {role} column {name!r} has {wrong} values. Mend or drop those rows."
        )
    if role == "validation" and not np.isin(numbers, (0, 1)).all():
        raise CupolaError(f"The validation column {name!r} must be true or false in every row.")
    return pa.array(numbers.astype(bool) if role == "validation" else numbers)


def plain(values: pa.Array) -> pa.Array:
    """Return values in one form, whether Spark, Parquet or pandas handed them over.

    Dictionaries are decoded, floats become doubles, and NaN becomes null.
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, pc.add(values.cast(pa.float64()), 0.0))
    return values.cast(pa.string()) if family(values.type) == "text" else values
