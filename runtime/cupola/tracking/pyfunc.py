"""The loader that `mlflow.pyfunc.load_model` calls. Stored models name this module."""

from typing import Any

from palantir_models import ModelAdapter


class AdapterModel:
    def __init__(self, adapter: ModelAdapter) -> None:
        self._adapter = adapter

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """A dict gives several inputs by name. One output comes back bare; several as a dict."""
        names = self._adapter.api()[0].keys()
        by_name = isinstance(model_input, dict) and model_input.keys() <= names
        inputs = model_input if by_name else {next(iter(names)): model_input}
        outputs = self._adapter.transform(**inputs, **(params or {}))
        return next(iter(outputs.values())) if len(outputs) == 1 else dict(outputs)

    def get_raw_model(self) -> ModelAdapter:
        return self._adapter


def _load_pyfunc(data_path: str) -> AdapterModel:
    return AdapterModel(ModelAdapter.load_from(data_path))
