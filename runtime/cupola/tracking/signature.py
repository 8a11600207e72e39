"""Builds the MLflow signature of an adapter.

MLflow's server casts JSON and CSV to these types before the model sees them, so each is the type
whose cast changes no value. Its cast to `long` would cut 1.5 to 1 and fail on a null, and its cast
to `datetime` fails on a zone; so numbers are `double`, and dates and timestamps are ISO text.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any, get_args, get_origin

import pyarrow as pa
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

from cupola.tracking.served import has_long_integers
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.outputs import Outputs
from cupola_adapters.spec import ModelSpec
from cupola_adapters.vectors import feature_names
from palantir_models import ModelAdapter, Parameter
from palantir_models._api import ApiType

_INPUT_TYPES = {float: DataType.double} | dict.fromkeys(
    [str, date, datetime, Decimal], DataType.string
)
_VALUE_TYPES = {
    bool: DataType.boolean,
    int: DataType.long,
    float: DataType.double,
    str: DataType.string,
    date: DataType.datetime,
    datetime: DataType.datetime,
}


def signature_of(kind: type[ModelAdapter], spec: ModelSpec | None) -> ModelSignature:
    """Describe an adapter class. `spec` is that of its booster, if it is a booster's adapter."""
    try:
        inputs, outputs = kind.api()
    except NotImplementedError:
        inputs, outputs = {}, {}
    tables = [each for each in inputs.values() if not isinstance(each, Parameter)]
    input_types, output_types = {}, {}
    if len(tables) == 1:
        declared = getattr(tables[0], "column_types", {})
        input_types = {name: _INPUT_TYPES.get(type_, AnyType()) for name, type_ in declared.items()}
        input_types = input_types or (_booster_inputs(spec) if spec else {})
    if spec and kind.predict is BoosterModelAdapter.predict:
        output_types = {field.name: _booster_output(field.type) for field in Outputs(spec).schema}
    elif len(outputs) == 1 and (declared := getattr(outputs[min(outputs)], "column_types", {})):
        output_types = {name: _output_type(type_) for name, type_ in declared.items()}
    else:
        output_types = {name: _output_type(getattr(o, "type", Any)) for name, o in outputs.items()}
    params = list(_params(inputs))
    return ModelSignature(
        _schema(input_types),
        _schema(output_types) or Schema([ColSpec(AnyType())]),  # Unity Catalog demands outputs.
        ParamSchema(params) if params else None,  # type: ignore[arg-type]
    )


def _schema(types: Mapping[str, Any]) -> Schema | None:
    return Schema([ColSpec(type_, name) for name, type_ in types.items()]) if types else None


def takes_vector(spec: ModelSpec) -> bool:
    """Tell whether to ask for a vector: only it serves, or its slots have no names of their own."""
    numbered = feature_names(str(spec.vector), None, len(spec.features))
    return spec.vector in spec.inputs or spec.features == numbered


def _booster_inputs(spec: ModelSpec) -> dict[str, Any]:
    if spec.vector and takes_vector(spec):
        offset = {spec.offset: DataType.double} if spec.offset else {}
        return {spec.vector: Array(AnyType()), **offset}  # As doubles, MLflow refuses [1, 2].
    types: dict[str, Any] = dict.fromkeys(spec.inputs, DataType.double)
    types |= dict.fromkeys(spec.times, DataType.string)
    return types | {name: _category_type(values) for name, values in spec.categories.items()}


def _category_type(values: Sequence[Any]) -> Any:
    kind = type(values[0]) if values else Any
    if kind is int:
        return DataType.string if has_long_integers(values) else DataType.double
    return _INPUT_TYPES.get(kind, AnyType())


def _booster_output(kind: pa.DataType) -> DataType:
    if pa.types.is_boolean(kind):
        return DataType.boolean
    if pa.types.is_integer(kind):
        return DataType.long
    return DataType.double if pa.types.is_floating(kind) else DataType.string


def _output_type(declared: Any) -> Any:
    if item := _item_type(declared):
        return Array(_output_type(item))
    if declared in (date, datetime):  # spark_udf refuses a timestamp among a model's outputs.
        return DataType.string
    return _VALUE_TYPES.get(declared, AnyType()) if isinstance(declared, type) else AnyType()


def _item_type(declared: Any) -> Any:
    return get_args(declared)[0] if get_origin(declared) is list and get_args(declared) else None


def _params(inputs: Mapping[str, ApiType]) -> Iterator[ParamSpec]:
    """Yield the parameters that MLflow has a type for. `predict` takes the others all the same."""
    for name, parameter in inputs.items():
        if isinstance(parameter, Parameter):
            declared = type(parameter.default) if parameter.type is Any else parameter.type
            kind = _item_type(declared) or declared
            if isinstance(kind, type) and kind in _VALUE_TYPES:
                shape = None if kind is declared else (-1,)
                with suppress(MlflowException):  # A list's default cannot be None there.
                    yield ParamSpec(name, _VALUE_TYPES[kind], parameter.default, shape)
