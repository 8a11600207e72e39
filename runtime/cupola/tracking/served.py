"""The loader of an exported model. It scores with the native library, so it needs no LLVM."""

from datetime import date
from typing import Any

import pandas as pd

from cupola_adapters import BoosterModelAdapter


class ServedModel:
    def __init__(self, adapter: BoosterModelAdapter) -> None:
        self._scorer = adapter.scorer

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> Any:
        scorer, rows = self._scorer, model_input.copy()
        spec = scorer.spec
        for name in spec.times:  # JSON has only text for them.
            rows[name] = pd.to_datetime(rows[name], utc=True, format="ISO8601")
        for name, values in spec.categories.items():
            if values and type(values[0]) is date:
                rows[name] = pd.to_datetime(rows[name], format="ISO8601").dt.date
        margins = scorer.margins(scorer.encoder.encode_pandas(rows), route=None)
        return scorer.outputs.to_pandas(margins, rows.index)


def _load_pyfunc(data_path: str) -> ServedModel:
    return ServedModel(BoosterModelAdapter.load_from(data_path))
