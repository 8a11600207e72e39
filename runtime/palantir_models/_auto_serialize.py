"""Derives `save` and `load` from an adapter's constructor."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from cupola.core.errors import CupolaError, did_you_mean
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models._state_checks import refuse_secret
from palantir_models.serializers import DillSerializer, ModelSerializer

Serializers = Mapping[str, ModelSerializer[Any]]
_ARGUMENTS = "_auto_serialized"


def auto_serialize(
    init: Callable[..., None] | None = None, /, **serializers: ModelSerializer[Any]
) -> Any:
    """Decorate `__init__`: its arguments are saved, and loading constructs the adapter again.

    Args:
        init: The constructor, when the decorator is used without parentheses.
        **serializers: A serializer for each argument, by name. With none, Dill stores them all.

    Raises:
        TypeError: A name is not an argument, or only some arguments have a serializer.

    Example:
        @pm.auto_serialize(model=XGBoostSerializer(), config=JsonSerializer())
        def __init__(self, model, config):
            self.model, self.config = model, config
    """
    if init is None:
        return lambda function: auto_serialize(function, **serializers)
    signature = inspect.signature(init)
    by_argument = _match(list(signature.parameters)[1:], serializers)

    @wraps(init)
    def remember_arguments(self: Any, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        # A subclass's constructor runs first, and is the one that loading calls.
        vars(self).setdefault(_ARGUMENTS, {name: bound.arguments[name] for name in by_argument})
        init(self, *args, **kwargs)

    remember_arguments.serializers = by_argument  # type: ignore[attr-defined]
    return remember_arguments


def save_arguments(adapter: Any, writer: ModelStateWriter) -> None:
    """Write each constructor argument with its serializer, in a folder of its own."""
    for name, serializer in _serializers_of(type(adapter)).items():
        refuse_secret(name, argument := vars(adapter)[_ARGUMENTS][name])
        serializer.serialize(writer.within(name), argument)


def load_arguments(kind: type[Any], reader: ModelStateReader) -> Any:
    """Read the arguments that `save_arguments` wrote, and construct the adapter."""
    bound = inspect.signature(kind).bind_partial()
    for name, serializer in _serializers_of(kind).items():
        bound.arguments[name] = serializer.deserialize(reader.within(name))
    return kind(*bound.args, **bound.kwargs)


def _serializers_of(kind: type[Any]) -> Serializers:
    if kind.__init__ is object.__init__:
        return {}
    if not hasattr(kind.__init__, "serializers"):
        raise CupolaError(
            f"{kind.__name__} cannot be stored. Decorate its __init__ with @pm.auto_serialize, "
            "or define both save() and load()."
        )
    return dict(kind.__init__.serializers)


def _match(arguments: list[str], serializers: Serializers) -> Serializers:
    if not serializers:
        return dict.fromkeys(arguments, DillSerializer())
    # Foundry's own guide names its one serializer `model` and its one argument `booster`.
    if len(arguments) == len(serializers) == 1:
        return dict(zip(arguments, serializers.values(), strict=True))
    if unknown := serializers.keys() - set(arguments):
        name = min(unknown)
        raise TypeError(
            f"auto_serialize names {name!r}, which is not an argument of __init__."
            + did_you_mean(name, arguments)
        )
    if absent := set(arguments) - serializers.keys():
        raise TypeError(f"auto_serialize needs a serializer for {min(absent)!r} too.")
    return serializers
