"""An adapter behind MLflow's `predict`, which also takes what JSON and CSV make of its input."""

import json
import sys
import time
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
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


class ServedModel:
    def __init__(self, adapter: ModelAdapter, use_kernel: bool) -> None:
        """Without `use_kernel`, a booster is scored by its own library, and needs no LLVM."""
        self._adapter = adapter
        self._use_kernel = use_kernel

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """A dict gives several inputs by name. One output comes back bare; several as a dict."""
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
        return next(iter(outputs.values())) if len(outputs) == 1 else dict(outputs)

    def get_raw_model(self) -> ModelAdapter:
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
    return ServedModel(ModelAdapter.load_from(folder), use_kernel)


def has_long_integers(categories: Sequence[Any]) -> bool:
    """Tell whether these are integers that a float cannot hold."""
    return any(type(value) is int and abs(value) >= _MAX_EXACT_INTEGER for value in categories)


def _main_input(kinds: dict[str, ApiType]) -> str:
    """Return the name of the input that a bare table is given as."""
    return min(kinds, key=lambda name: isinstance(kinds[name], Parameter))


def _as_frame(value: Any) -> Any:
    """Make a frame of a dict of columns, a list of records or one record. The rest pass through."""

    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray) and item.ndim != 1 else item

    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == object:
        value = value.tolist()
    if isinstance(value, dict):
        columns = {name: plain(item) for name, item in value.items()}
        is_one_record = not any(map(pd.api.types.is_list_like, columns.values()))
        return pd.DataFrame([columns] if is_one_record else columns)
    if isinstance(value, list) and all(isinstance(record, dict) for record in value):
        return pd.DataFrame([{name: plain(item) for name, item in row.items()} for row in value])
    return value


Parser = Callable[[pd.Series], pd.Series]


def _booster_parsers(spec: ModelSpec) -> dict[str, Parser | None]:
    parsers: dict[str, Parser | None] = dict.fromkeys(spec.times, _parser(datetime))
    zoned = [name for name, kind in spec.training_input.time_kinds.items() if kind == "zoned"]
    parsers |= dict.fromkeys(zoned, _instants)
    for name, values in spec.categories.items():
        if has_long_integers(values):
            parsers[name] = _long_integers
        elif values:
            parsers[name] = _parser(type(values[0]))
    if spec.vector:
        parsers[spec.vector] = _from_text(lambda text: text.map(json.loads, na_action="ignore"))
    return parsers


def _parser(kind: Any) -> Parser | None:
    """Return what restores a column of a type that JSON and CSV lack."""
    if kind is date:
        return _from_text(lambda text: _timestamps(text).dt.date)
    if kind is Decimal:
        return lambda values: values.map(lambda v: None if pd.isna(v) else Decimal(str(v)))
    if isinstance(kind, type) and issubclass(kind, datetime):
        return _from_text(_timestamps)
    return None


def _from_text(parse: Parser) -> Parser:
    def parse_if_text(values: pd.Series) -> pd.Series:
        is_null = values.dtype == object and values.isna().all()
        return parse(values) if is_null or pd.api.types.infer_dtype(values) == "string" else values

    return parse_if_text


def _long_integers(values: pd.Series) -> pd.Series:
    """Read integers or text. MLflow makes floats of integers that have nulls among them."""
    given = values.astype(object)
    if any(isinstance(value, float) and abs(value) >= _MAX_EXACT_INTEGER for value in given):
        raise CupolaError(
            f"Column {values.name!r} arrived as floats, which lose digits of its categories. "
            "Pass them as text."
        )
    parsed = [int(v) if isinstance(v, str) else None if pd.isna(v) else v for v in given]
    return pd.Series(parsed, values.index, object)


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


def _timestamps(text: pd.Series) -> pd.Series:
    """Parse ISO 8601. If any value names a zone, the result is in UTC; otherwise it has none."""
    has_zone = text.astype("string").str.contains(r"[T ]\d.*[Z+-]", na=False).to_numpy(bool)
    # They are parsed apart, since pandas 2 gives a value without a zone that of the one before.
    zoned, naive = (
        pd.to_datetime(text.where(chosen), utc=True, format="ISO8601").dt.as_unit("us")
        for chosen in (has_zone, ~has_zone)
    )
    return zoned.where(has_zone, naive) if has_zone.any() else naive.dt.tz_localize(None)
