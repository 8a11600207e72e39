"""Serves an adapter behind MLflow's `predict`, and restores the types that JSON and CSV lose."""

import json
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from cupola.core.errors import CupolaError
from cupola_adapters import BoosterModelAdapter, vectors
from cupola_adapters.spec import ModelSpec
from palantir_models import ModelAdapter, Pandas, Parameter, Spark
from palantir_models._api import ApiType

_MAX_EXACT_INTEGER = 2**53
_CAST_WITHOUT_NULLS = (bool, int, str, date, datetime)
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


class ServedModel:
    """Presents an adapter as an MLflow pyfunc model.

    Without `use_kernel`, a booster is scored by its own library, and needs no LLVM.
    """

    def __init__(self, adapter: ModelAdapter, use_kernel: bool) -> None:
        self._adapter = adapter
        self._use_kernel = use_kernel

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Score a table, or a dict that gives several inputs by name.

        One output comes back bare, and several as a dict.
        """
        adapter, kinds = self._adapter, self._adapter.api()[0]
        by_name = isinstance(model_input, dict) and model_input.keys() <= kinds.keys()
        given = model_input if by_name else {_main_input(kinds): model_input}
        inputs = {
            name: self._restored(value, kinds.get(name))
            for name, value in {**given, **(params or {})}.items()
        }
        if type(adapter) is BoosterModelAdapter and not self._use_kernel and len(inputs) == 1:
            [rows], scorer = inputs.values(), adapter.scorer
            return scorer.predict_pandas(scorer.encoder.encode_pandas(rows), None, rows.index)
        outputs = adapter.transform(**inputs)
        if len(outputs) != 1:
            return dict(outputs)
        [(name, result)] = outputs.items()
        if isinstance(result, pd.DataFrame | pd.Series) and _is_called_by_spark_udf():
            _check_for_spark_udf(result, getattr(adapter.api()[1][name], "column_types", {}))
        return result

    def get_raw_model(self) -> ModelAdapter:
        """Return the adapter. MLflow's method of the same name calls this."""
        return self._adapter

    def _restored(self, value: Any, kind: ApiType | None) -> Any:
        if isinstance(kind, Parameter):
            if isinstance(value, str) and kind.type in (date, datetime):
                return kind.type.fromisoformat(value)
            is_from_json = isinstance(value, np.ndarray) and kind.type is not np.ndarray
            return value.tolist() if is_from_json else value
        if not isinstance(kind, Pandas | Spark):
            return value
        rows = _as_frame(value)
        if not isinstance(rows, pd.DataFrame):
            return rows
        parsers = {name: _parser(type_) for name, type_ in kind.column_types.items()}
        if isinstance(self._adapter, BoosterModelAdapter):
            parsers |= _booster_parsers(spec := self._adapter.scorer.spec)
            if list(rows) == _VECTOR_FIELDS:  # spark_udf takes a lone vector for a struct.
                fields = rows.astype(object).where(rows.notna(), None).to_dict("records")
                rows = pd.DataFrame({spec.vector or vectors.COLUMN: fields}, rows.index)
        rows = rows.copy(deep=False)
        for name, parse in parsers.items():
            if parse and name in rows and isinstance(rows[name], pd.Series):
                rows[name] = parse(rows[name])
        return rows


def load(folder: str, use_kernel: bool) -> ServedModel:
    """Load the folder that `save_to` wrote, as a pyfunc model."""
    return ServedModel(ModelAdapter.load_from(folder), use_kernel)


def has_long_integers(categories: Sequence[Any]) -> bool:
    """Tell whether these are integers that a float cannot hold."""
    return any(type(value) is int and abs(value) >= _MAX_EXACT_INTEGER for value in categories)


def _main_input(kinds: dict[str, ApiType]) -> str:
    """Return the name of the input that a bare table is given as."""
    return min(kinds, key=lambda name: isinstance(kinds[name], Parameter))


def _is_called_by_spark_udf() -> bool:
    """Tell from the stack whether MLflow's `spark_udf` is the caller.

    MLflow does not say. Being in a task is no sign, since `mapInPandas` may call a model too.
    """
    stack = traceback.walk_stack(None) if "pyspark" in sys.modules else ()
    return any(frame.f_code.co_name == "_predict_row_batch" for frame, _ in stack)


def _check_for_spark_udf(result: pd.DataFrame | pd.Series, declared: dict[str, Any]) -> None:
    """Refuse a result whose rows `spark_udf` would misplace, or whose nulls it would fill."""
    in_order = pd.RangeIndex(len(result))  # The index that it gives the input.
    is_numbered = pd.api.types.is_integer_dtype(result.index)
    if is_numbered and not result.index.equals(in_order) and set(result.index) == set(in_order):
        raise CupolaError(
            "The adapter's index shows that it reordered the rows, and spark_udf matches them by "
            "position. End its predict with .sort_index(), or with .reset_index(drop=True) if "
            "the rows are in their first order."
        )
    for name, values in pd.DataFrame(result).items():
        if declared.get(str(name)) in _CAST_WITHOUT_NULLS and 0 < values.count() < len(values):
            raise CupolaError(
                f"The output {name!r} has nulls, which spark_udf would turn into values such as "
                "'nan' or False. Fill them in the adapter's predict, or call the model in "
                "mapInPandas."
            )


def _as_frame(value: Any) -> Any:
    """Make a frame of a dict of columns, a list of records or one record. The rest pass through."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list) and all(isinstance(record, dict) for record in value):
        names = dict.fromkeys(name for record in value for name in record)
        return pd.DataFrame({name: _column([row.get(name) for row in value]) for name in names})
    if isinstance(value, dict):
        columns = {name: _column(item) for name, item in value.items()}
        is_one_record = not any(map(pd.api.types.is_list_like, columns.values()))
        return pd.DataFrame([columns] if is_one_record else columns)
    return value


def _column(values: Any) -> Any:
    """Take values out of the arrays that MLflow's server wraps them in, and keep all digits."""

    def unwrapped(item: Any) -> Any:
        is_wrapper = isinstance(item, np.ndarray) and (item.ndim != 1 or item.dtype == object)
        return item.tolist() if is_wrapper else item

    if not isinstance(values := unwrapped(values), list):
        return values
    cells = [unwrapped(cell) for cell in values]
    return np.array(cells, object) if has_long_integers(cells) and None in cells else cells


Parser = Callable[[pd.Series], pd.Series]


def _booster_parsers(spec: ModelSpec) -> dict[str, Parser | None]:
    parsers: dict[str, Parser | None] = dict.fromkeys(spec.times, _parser(datetime))
    for name, kind in spec.training_input.time_kinds.items():
        parsers[name] = _instants if kind == "zoned" else _from_time_text(_clock_times)
    for name, values in spec.categories.items():
        if values and (type(values[0]) is not int or has_long_integers(values)):
            parsers[name] = _parser(type(values[0]))
    if spec.vector:
        parsers[spec.vector] = _from_text(lambda text: text.map(json.loads, na_action="ignore"))
    return parsers


def _parser(kind: Any) -> Parser | None:
    """Return what restores a column of a type that JSON and CSV lack."""
    if kind is date:
        return _from_time_text(lambda text: _clock_times(text).dt.date)
    if kind is int:
        return _integers
    if kind is Decimal:
        return lambda values: values.map(lambda v: None if pd.isna(v) else Decimal(str(v)))
    if isinstance(kind, type) and issubclass(kind, datetime):
        return _from_time_text(_timestamps)
    return None


def _from_text(parse: Parser) -> Parser:
    def parse_if_text(values: pd.Series) -> pd.Series:
        is_null = values.dtype == object and values.isna().all()
        return parse(values) if is_null or pd.api.types.infer_dtype(values) == "string" else values

    return parse_if_text


def _from_time_text(parse: Parser) -> Parser:
    def parse_unless_numbers(values: pd.Series) -> pd.Series:
        if values.count() and pd.api.types.infer_dtype(values) in ("integer", "floating"):
            raise CupolaError(
                f"Column {values.name!r} holds numbers, where dates or timestamps are needed. "
                'Send ISO 8601 text, as to_json(date_format="iso") writes.'
            )
        return _from_text(parse)(values)

    return parse_unless_numbers


def _integers(values: pd.Series) -> pd.Series:
    """Read integers or their digits. MLflow makes floats of integers with nulls among them."""
    if pd.api.types.is_integer_dtype(values):
        return values
    given = values.astype(object)
    if any(isinstance(value, float) and abs(value) >= _MAX_EXACT_INTEGER for value in given):
        raise CupolaError(
            f"Column {values.name!r} arrived as floats, which lose digits of its integers. "
            "Pass them as text, in JSON or with cast('string') in Spark."
        )
    texts = [value for value in given if isinstance(value, str)]
    if not texts or not all(text.removeprefix("-").isdecimal() for text in texts):
        return values
    return pd.Series(pd.array([None if pd.isna(v) else int(v) for v in given]), values.index)


def _instants(values: pd.Series) -> pd.Series:
    """Restore timestamps that had a zone in training. Text that names none is in UTC.

    `spark_udf` hands timestamps over on the clock of the Spark session, without their zone.
    """
    spark = sys.modules.get("pyspark")
    task = spark.TaskContext.get() if spark else None
    if not task or not pd.api.types.is_datetime64_dtype(values):
        return _from_text(lambda text: pd.to_datetime(_timestamps(text), utc=True))(values)
    zone = task.getLocalProperty("spark.sql.session.timeZone")  # Absent if it is the machine's.
    if zone or not (time.timezone or time.daylight):
        instants = values.dt.tz_localize(zone or "UTC", ambiguous="NaT", nonexistent="NaT")
        if instants.count() == values.count():
            return instants
    raise CupolaError(
        f"spark_udf gave column {values.name!r} in local time, which does not tell the instant. "
        'Set spark.sql.session.timeZone to "UTC" while you score.'
    )


def _clock_times(text: pd.Series) -> pd.Series:
    """Parse dates, or times that had no zone in training. Converting to UTC would shift them."""
    if text.astype("string").str.contains(r"[T ]\d.*[+-][0:]*[1-9]", na=False).any():
        raise CupolaError(
            f"Column {text.name!r} has an offset from UTC, and the model takes dates or times "
            "without one. Send them on the clock of training, with no offset."
        )
    return _timestamps(text)


def _timestamps(text: pd.Series) -> pd.Series:
    """Parse ISO 8601. If any value names a zone, the result is in UTC; otherwise it has none."""
    has_zone = text.astype("string").str.contains(r"[T ]\d.*[Z+-]", na=False).to_numpy(bool)
    # They are parsed apart, since pandas 2 gives a value without a zone that of the one before.
    zoned, naive = (
        pd.to_datetime(text.where(chosen), utc=True, format="ISO8601").dt.as_unit("us")
        for chosen in (has_zone, ~has_zone)
    )
    return zoned.where(has_zone, naive) if has_zone.any() else naive.dt.tz_localize(None)
