"""The base class of every published model."""

from collections import namedtuple
from os import PathLike
from pathlib import Path
from typing import Any, Self

from cupola.core.errors import did_you_mean
from cupola.core.record import RunRecord
from palantir_models._api import Api, FileSystem, Parameter
from palantir_models._auto_serialize import load_arguments, save_arguments
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models._storage import load_model, save_model


class ModelAdapter:
    """Subclass it with `api`, `predict`, and either `auto_serialize` or `save` and `load`."""

    stored_version: int | None = None
    """Its number in the workspace, if it was read from one."""

    @classmethod
    def api(cls) -> Api:
        """Two dicts, inputs then outputs, from name to `Pandas`, `Spark` or `Parameter`."""
        raise NotImplementedError(f"{cls.__name__} must define api().")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Inference with one output. Arguments are named after the API's inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define predict().")

    def run_inference(self, inputs: Any, outputs: Any) -> None:
        """Inference with several outputs: read `inputs.name`, call `outputs.name.write(value)`."""
        if len(outputs) != 1:
            raise NotImplementedError(
                f"{type(self).__name__} has {len(outputs)} outputs, so must define run_inference()."
            )
        outputs[0].write(self.predict(**inputs._asdict()))

    def transform(self, *args: Any, **kwargs: Any) -> "InferenceResult":
        """Convert the inputs to the API's types, run inference, and return the outputs by name."""
        if any(isinstance(kind, FileSystem) for kind in self.api()[1].values()):
            raise TypeError("The model writes files, so it needs transform_write and an output.")
        return self._infer(args, kwargs, {})

    def transform_write(self, *args: Any, **kwargs: Any) -> "InferenceResult":
        """As `transform`, with a transform's outputs after the inputs, to write the results to."""
        input_types, output_types = self.api()
        targets = dict(zip(output_types, args[len(input_types) :], strict=False))
        targets |= {name: kwargs.pop(name) for name in output_types if name in kwargs}
        result = self._infer(args[: len(input_types)], kwargs, targets)
        for name, target in targets.items():
            if (value := result[name]) is not None:
                (target.write_dataframe if hasattr(value, "sparkSession") else target.write_pandas)(
                    value
                )
        return result

    def _infer(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], targets: dict[str, Any]
    ) -> "InferenceResult":
        input_types, output_types = self.api()
        if len(args) > len(input_types):
            raise TypeError(f"The model takes {len(input_types)} input(s); got {len(args)}.")
        defaults = {n: t.default for n, t in input_types.items() if isinstance(t, Parameter)}
        given = defaults | dict(zip(input_types, args, strict=False)) | kwargs
        for name in given.keys() - input_types.keys():
            raise TypeError(f"The model has no input {name!r}.{did_you_mean(name, input_types)}")
        for name in input_types.keys() - given.keys():
            raise TypeError(f"The model needs its input {name!r}.")

        inputs = {name: kind.accept(name, given[name]) for name, kind in input_types.items()}
        outputs = {name: _OutputSlot(targets.get(name)) for name in output_types}
        self.run_inference(_named(inputs), _named(outputs))
        return InferenceResult({name: slot.value for name, slot in outputs.items()})

    def save(self, state_writer: ModelStateWriter) -> None:
        save_arguments(self, state_writer)

    @classmethod
    def load(cls, state_reader: ModelStateReader) -> Self:
        adapter: Self = load_arguments(cls, state_reader)
        return adapter

    def save_to(self, folder: str | PathLike[str]) -> None:
        """Store the model in a new or empty folder, and check that it loads again."""
        save_model(self, Path(folder))

    @classmethod
    def load_from(cls, folder: str | PathLike[str]) -> Self:
        """Load what `save_to` stored, as the class that was saved."""
        adapter: Self = load_model(Path(folder))
        return adapter

    def check_reloaded(self, reloaded: Self) -> None:
        """Raise if the copy that was just saved and loaded does not behave as this one does."""

    def run_record(self) -> RunRecord:
        """What the model knows about its own training, for tracking."""
        return RunRecord()


class InferenceResult(dict[str, Any]):
    """A model's outputs, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The model has no output {name!r}; it has {list(self)}.")
        return self[name]


class _OutputSlot:
    def __init__(self, target: Any) -> None:
        self._target = target
        self.value: Any = None

    def open(self, path: str, mode: str = "wb", **options: Any) -> Any:
        return self._target.filesystem().open(path, mode, **options)

    def write(self, value: Any) -> None:
        self.value = value


def _named(values: dict[str, Any]) -> Any:
    return namedtuple("Named", values)(**values)
