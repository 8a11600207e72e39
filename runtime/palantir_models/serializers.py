"""Ways to store one constructor argument of an adapter."""

import inspect
import json
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from cupola.core.errors import CupolaError
from palantir_models._state import ModelStateReader, ModelStateWriter

__all__ = ["DillSerializer", "JsonSerializer", "ModelSerializer", "XGBoostSerializer"]

T = TypeVar("T")


class ModelSerializer(ABC, Generic[T]):
    @abstractmethod
    def serialize(self, writer: ModelStateWriter, obj: T) -> None: ...

    @abstractmethod
    def deserialize(self, reader: ModelStateReader) -> T: ...


class DillSerializer(ModelSerializer[Any]):
    """Stores almost anything. Loading it runs code, so load only models that you trust."""

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        import dill

        def note_module(value: object) -> None:
            if inspect.isclass(value) or inspect.isfunction(value):
                writer.modules.add(value.__module__ or "")

        with writer.open("dill.pkl") as file:
            pickler = dill.Pickler(file, recurse=True)
            pickler.persistent_id = note_module  # The one hook that sees every object.
            pickler.dump(obj)

    def deserialize(self, reader: ModelStateReader) -> Any:
        import dill

        class Unpickler(dill.Unpickler):  # type: ignore[misc]
            def find_class(self, module: str, name: str) -> Any:
                return super().find_class(reader.code.name_of(module), name)

        with reader.open("dill.pkl") as file:
            return Unpickler(file, ignore=True).load()


class JsonSerializer(ModelSerializer[Any]):
    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
        with writer.open("config.json", "w") as file:
            json.dump(obj, file)

    def deserialize(self, reader: ModelStateReader) -> Any:
        with reader.open("config.json") as file:
            return json.load(file)


class XGBoostSerializer(ModelSerializer[Any]):
    """Stores a `Booster` or a scikit-learn wrapper natively, and returns the class it was given."""

    def serialize(self, writer: ModelStateWriter, obj: Any) -> None:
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
        saved = JsonSerializer().deserialize(reader)
        kind = getattr(reader.code.import_module(saved["module"]), saved["class"])
        model = kind(**saved["settings"])
        model.load_model(reader.dir("xgboost_model.json"))
        return model
