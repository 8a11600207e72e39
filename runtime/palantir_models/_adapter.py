"""Defines `ModelAdapter`, the base class of every published model."""

from collections import namedtuple
from os import PathLike
from pathlib import Path
from typing import Any, Self

from cupola.core.errors import did_you_mean
from cupola.core.notebook import html_facts
from cupola.core.record import RunRecord
from palantir_models._api import Api, FileSystem, Parameter
from palantir_models._auto_serialize import load_arguments, save_arguments
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models._storage import load_model, save_model


class ModelAdapter:
    """Wraps a trained model, so that it can be published, loaded and scored.

    A subclass defines `api` and `predict`, and either decorates `__init__` with `auto_serialize` or
    defines `save` and `load`.

    Example:
        class DelayAdapter(pm.ModelAdapter):
            @pm.auto_serialize
            def __init__(self, model):
                self.model = model

            @classmethod
            def api(cls):
                return {"df_in": pm.Pandas()}, {"df_out": pm.Pandas()}

            def predict(self, df_in):
                return df_in.assign(prediction=self.model.predict(df_in[["distance"]]))
    """

    stored_version: int | None = None
    """Its number in the workspace, if it was read from one."""

    def _repr_html_(self) -> str:
        record = self.run_record()
        facts = {"version": self.stored_version, "metrics": record.last_metrics}
        return html_facts(
            type(self).__name__, facts | {"settings": record.params, "notes": record.notes}
        )

    @classmethod
    def api(cls) -> Api:
        """Return the inputs and the outputs, as two dicts from name to type.

        The usual types are `Pandas`, `Spark` and `Parameter`.
        """
        raise NotImplementedError(f"{cls.__name__} must define api().")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the model's one output. The arguments are named after the API's inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define predict().")

    def run_inference(self, inputs: Any, outputs: Any) -> None:
        """Compute the outputs. By default it writes what `predict` returns.

        A model with several outputs overrides it: read `inputs.name`, and call
        `outputs.name.write(value)`.

        Args:
            inputs: The converted inputs, as a named tuple.
            outputs: The outputs, as a named tuple of objects that have `write`.

        Raises:
            NotImplementedError: The model has several outputs, and does not override this.

        Example:
            >>> from palantir_models import ModelAdapter
            >>> class Halves(ModelAdapter):
            ...     def run_inference(self, inputs, outputs):
            ...         outputs.even.write(inputs.df_in[::2])
            ...         outputs.odd.write(inputs.df_in[1::2])
        """
        if len(outputs) != 1:
            raise NotImplementedError(
                f"{type(self).__name__} has {len(outputs)} outputs, so must define run_inference()."
            )
        outputs[0].write(self.predict(**inputs._asdict()))

    def transform(self, *args: Any, **kwargs: Any) -> "InferenceResult":
        """Convert the inputs to the API's types, run inference, and return the outputs by name.

        Args:
            *args: The inputs, in the order of `api`. A table may be a transform's input.
            **kwargs: The inputs, by name.

        Raises:
            TypeError: An input is missing, unknown or of the wrong type, or the model writes files.

        Example:
            >>> scored = model.transform(customers).df_out
        """
        if any(isinstance(kind, FileSystem) for kind in self.api()[1].values()):
            raise TypeError("The model writes files, so it needs transform_write and an output.")
        return self._infer(args, kwargs, {})

    def transform_write(self, *args: Any, **kwargs: Any) -> "InferenceResult":
        """Run `transform`, and write its results to a transform's outputs.

        The outputs follow the inputs, or are given by their names in `api`.

        Args:
            *args: The inputs and then the outputs, in the order of `api`.
            **kwargs: The inputs and outputs, by name.

        Raises:
            TypeError: An input is missing, unknown or of the wrong type.

        Example:
            >>> def score_orders(model, orders, out):
            ...     model.transform_write(orders, out)
        """
        input_types, output_types = self.api()
        targets = dict(zip(output_types, args[len(input_types) :], strict=False))
        targets |= {name: kwargs.pop(name) for name in output_types if name in kwargs}
        result = self._infer(args[: len(input_types)], kwargs, targets)
        for name, target in targets.items():
            if (value := result[name]) is not None:
                if hasattr(value, "sparkSession"):
                    target.write_dataframe(value)
                else:
                    target.write_pandas(value)
        return result

    def _infer(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], targets: dict[str, Any]
    ) -> "InferenceResult":
        input_types, output_types = self.api()
        if len(args) > len(input_types):
            raise TypeError(f"The model takes {len(input_types)} input(s); got {len(args)}.")
        defaults = {n: t.default for n, t in input_types.items() if isinstance(t, Parameter)}
        given = defaults | dict(zip(input_types, args, strict=False)) | kwargs
        if unknown := given.keys() - input_types.keys():
            name = min(unknown)
            raise TypeError(f"The model has no input {name!r}.{did_you_mean(name, input_types)}")
        if absent := input_types.keys() - given.keys():
            raise TypeError(f"The model needs its input {min(absent)!r}.")

        inputs = {name: kind.accept(name, given[name]) for name, kind in input_types.items()}
        outputs = {
            name: _OutputSlot(kind, targets.get(name)) for name, kind in output_types.items()
        }
        self.run_inference(_named(inputs), _named(outputs))
        return InferenceResult({name: slot.value for name, slot in outputs.items()})

    def save(self, state_writer: ModelStateWriter) -> None:
        """Write the model's state. By default it is the arguments that `auto_serialize` kept."""
        save_arguments(self, state_writer)

    @classmethod
    def load(cls, state_reader: ModelStateReader) -> Self:
        """Make an adapter from the state that `save` wrote."""
        adapter: Self = load_arguments(cls, state_reader)
        return adapter

    def save_to(self, folder: str | PathLike[str]) -> None:
        """Store the model in a folder, and check that it loads again.

        Args:
            folder: A new or empty folder.

        Raises:
            CupolaError: The folder is in use, or the model cannot be stored or holds a secret.

        Example:
            >>> model.save_to("models/churn")
        """
        save_model(self, Path(folder))

    @classmethod
    def load_from(cls, folder: str | PathLike[str]) -> Self:
        """Load what `save_to` stored, as the class that was saved.

        Loading can run the model's stored code, so load only models that you trust.

        Args:
            folder: The folder that `save_to` wrote.

        Raises:
            CupolaError: The folder holds no model, or a damaged one.

        Example:
            >>> from cupola_adapters import BoosterModelAdapter
            >>> model.save_to("models/copy")
            >>> same = BoosterModelAdapter.load_from("models/copy")
        """
        adapter: Self = load_model(Path(folder))
        return adapter

    def check_reloaded(self, reloaded: Self) -> None:
        """Raise if the copy that was just saved and loaded does not behave as this one does."""

    def run_record(self) -> RunRecord:
        """Return what the model knows about its own training, for tracking."""
        return RunRecord()


class InferenceResult(dict[str, Any]):
    """Holds a model's outputs, which are read by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The model has no output {name!r}; it has {list(self)}.")
        return self[name]


class _OutputSlot:
    """Collects what `run_inference` writes to one output."""

    def __init__(self, kind: object, target: Any) -> None:
        self._target = target
        self.value: Any = kind.default if isinstance(kind, Parameter) else None

    def open(self, path: str, mode: str = "wb", **options: Any) -> Any:
        return self._target.filesystem().open(path, mode, **options)

    def write(self, value: Any) -> None:
        self.value = value


def _named(values: dict[str, Any]) -> Any:
    return namedtuple("Named", values)(**values)
