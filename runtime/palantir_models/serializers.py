"""Provides the serializers, each of which stores one constructor argument of an adapter."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from cupola.core.errors import CupolaError
from cupola.spark.locations import lent_to_spark, without_globs
from cupola.spark.session import active_session
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models._state_checks import check_pickled, refuse_nested_secrets
from transforms.api._platform import placeholder

__all__ = [
    "CloudPickleSerializer",
    "DillSerializer",
    "HfAutoModelSerializer",
    "HfAutoTokenizerSerializer",
    "HfPipelineSerializer",
    "JsonSerializer",
    "ModelSerializer",
    "PytorchStateSerializer",
    "SparkMLAutoSerializer",
    "TensorflowFormat",
    "TensorflowKerasSerializer",
    "XGBoostSerializer",
    "YamlSerializer",
]

_LEFT_OUT = "Cupola has no deep-learning serializers. Write a ModelSerializer for it"
HfAutoModelSerializer = placeholder("HfAutoModelSerializer", _LEFT_OUT)
HfAutoTokenizerSerializer = placeholder("HfAutoTokenizerSerializer", _LEFT_OUT)
HfPipelineSerializer = placeholder("HfPipelineSerializer", _LEFT_OUT)
PytorchStateSerializer = placeholder("PytorchStateSerializer", _LEFT_OUT)
TensorflowFormat = placeholder("TensorflowFormat", _LEFT_OUT)
TensorflowKerasSerializer = placeholder("TensorflowKerasSerializer", _LEFT_OUT)

T = TypeVar("T")

# A pickle calls these to restore a module.
_IMPORTERS = {("dill._dill", "_import_module"), ("cloudpickle.cloudpickle", "subimport")}


class ModelSerializer(ABC, Generic[T]):
    """Stores one kind of object. Subclass it, and pass an instance to `auto_serialize`.

    Example:
        class TextSerializer(ModelSerializer[str]):
            def serialize(self, writer, obj):
                with writer.open("text.txt") as file:
                    file.write(obj.encode())

            def deserialize(self, reader):
                with reader.open("text.txt") as file:
                    return file.read().decode()
    """

    @abstractmethod
    def serialize(self, writer: ModelStateWriter, obj: T) -> None:
        """Write the object to files of the writer's folder."""

    @abstractmethod
    def deserialize(self, reader: ModelStateReader) -> T:
        """Return the object that `serialize` wrote."""


class DillSerializer(ModelSerializer[Any]):
    """Stores almost anything. Loading it runs code, so load only models that you trust.

    Example:
        @pm.auto_serialize(model=DillSerializer())
    """

    _file = "dill.pkl"

    def _pickler(self, file: IO[bytes], hooks: dict[str, Any]) -> Any:
        import dill

        return type("Pickler", (dill.Pickler,), hooks)(file, recurse=True)

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        """Pickle the object, refusing secrets and noting the modules that it refers to."""

        def note_module(_: object, value: object) -> None:
            check_pickled(value)
            if inspect.isclass(value) or inspect.isfunction(value):
                writer.modules.add(value.__module__ or "")
            elif inspect.ismodule(value):
                writer.whole_modules.add(value.__name__)

        with writer.open(self._file) as file:
            self._pickler(file, {"persistent_id": note_module}).dump(obj)  # It sees every object.

    def deserialize(self, reader: ModelStateReader) -> Any:
        """Unpickle the object, with the user's modules taken from the model's stored code."""
        import dill

        def import_stored(importer: Callable[..., Any], module: str, *rest: Any) -> Any:
            is_stored = module in reader.code.modules
            return reader.code.import_module(module) if is_stored else importer(module, *rest)

        class Unpickler(dill.Unpickler):  # type: ignore[misc]
            def find_class(self, module: str, name: str) -> Any:
                found = super().find_class(reader.code.name_of(module), name)
                return partial(import_stored, found) if (module, name) in _IMPORTERS else found

        with reader.open(self._file) as file:
            return Unpickler(file, ignore=True).load()


class CloudPickleSerializer(DillSerializer):
    """Stores an object as `DillSerializer` does, but pickles it with cloudpickle.

    Example:
        @pm.auto_serialize(model=CloudPickleSerializer())
    """

    _file = "cloudpickle.pkl"

    def _pickler(self, file: IO[bytes], hooks: dict[str, Any]) -> Any:
        import cloudpickle

        return type("Pickler", (cloudpickle.Pickler,), hooks)(file)


class YamlSerializer(ModelSerializer[Any]):
    """Stores plain data as YAML.

    Example:
        @pm.auto_serialize(config=YamlSerializer())
    """

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        """Write the data, unless it holds a secret."""
        import yaml

        refuse_nested_secrets(obj)
        with writer.open("config.yaml", "w") as file:
            yaml.safe_dump(obj, file, sort_keys=False)

    def deserialize(self, reader: ModelStateReader) -> Any:
        """Read the data with YAML's safe loader."""
        import yaml

        with reader.open("config.yaml") as file:
            return yaml.safe_load(file)


class SparkMLAutoSerializer(ModelSerializer[Any]):
    """Stores a `PipelineModel`, or any other fitted stage. Loading it needs a Spark session.

    Example:
        @pm.auto_serialize(pipeline=SparkMLAutoSerializer())
    """

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        """Save the stage as a pipeline of one stage, which records its class."""
        from pyspark.ml import PipelineModel
        from pyspark.sql import SparkSession

        folder = Path(writer.mkdir(""))
        with lent_to_spark(SparkSession.active(), folder, "Saving a Spark ML model") as uri:
            PipelineModel([obj]).save(f"{uri}/pipeline")

    def deserialize(self, reader: ModelStateReader) -> Any:
        """Load the stage in the active Spark session."""
        from pyspark.ml import PipelineModel
        from pyspark.sql import SparkSession

        spark, folder = active_session() or SparkSession.builder.getOrCreate(), reader.dir("")
        with lent_to_spark(spark, Path(folder), "Loading a Spark ML model") as uri:
            return PipelineModel.load(without_globs(f"{uri}/pipeline")).stages[0]


class JsonSerializer(ModelSerializer[Any]):
    """Stores plain data as JSON.

    Example:
        @pm.auto_serialize(config=JsonSerializer())
    """

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        """Write the data, unless it holds a secret."""
        refuse_nested_secrets(obj)
        with writer.open("config.json", "w") as file:
            json.dump(obj, file)

    def deserialize(self, reader: ModelStateReader) -> Any:
        """Read the data."""
        with reader.open("config.json") as file:
            return json.load(file)


class XGBoostSerializer(ModelSerializer[Any]):
    """Stores a `Booster` or a scikit-learn wrapper natively, and returns the class it was given.

    Example:
        @pm.auto_serialize(booster=XGBoostSerializer())
    """

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        """Write the model in XGBoost's JSON format, and record its class."""
        import xgboost

        if not isinstance(obj, xgboost.Booster | xgboost.XGBModel):
            raise CupolaError(
                f"XGBoostSerializer cannot store a {type(obj).__name__}. "
                "For a fitted SparkXGB model, pass model.get_booster()."
            )
        obj.save_model(f"{writer.mkdir('')}/xgboost_model.json")
        kind = type(obj)
        writer.modules.add(kind.__module__)
        # A wrapper's missing marker is not part of the model file.
        settings = {"missing": obj.missing} if isinstance(obj, xgboost.XGBModel) else {}
        JsonSerializer().serialize(
            writer, {"module": kind.__module__, "class": kind.__name__, "settings": settings}
        )

    def deserialize(self, reader: ModelStateReader) -> Any:
        """Load the model as the class that was recorded."""
        saved = JsonSerializer().deserialize(reader)
        kind = getattr(reader.code.import_module(saved["module"]), saved["class"])
        model = kind(**saved["settings"])
        model.load_model(reader.dir("xgboost_model.json"))
        return model
