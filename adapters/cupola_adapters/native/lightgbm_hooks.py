"""Makes LightGBM note on a booster which columns were pandas categories.

It keeps their lists, but not their positions, and frees the training frame before it returns.
"""

from types import ModuleType
from typing import Any

from cupola_adapters.native.hooks import call_after, on_import

_ATTRIBUTE = "_cupola_category_positions"


def keep_category_positions_on_boosters() -> None:
    """Add the hooks now, or once LightGBM is imported, which scoring often does without."""
    on_import({"lightgbm.basic": _hook_basic})


def category_positions(booster: Any) -> list[int]:
    """Return the positions of the training frame's category columns, or none if it was not seen."""
    return list(getattr(booster, _ATTRIBUTE, ()))


def _hook_basic(module: ModuleType) -> None:
    call_after(module.Dataset, "__init__", _after_making_dataset)
    call_after(module.Booster, "__init__", _after_making_booster)


def _after_making_dataset(_: None, dataset: Any, *args: Any, **kwargs: Any) -> None:
    import pandas as pd

    if isinstance(dataset.data, pd.DataFrame):
        positions = [at for at, dtype in enumerate(dataset.data.dtypes) if dtype == "category"]
        setattr(dataset, _ATTRIBUTE, positions)


def _after_making_booster(_: None, booster: Any, *args: Any, **kwargs: Any) -> None:
    if positions := category_positions(getattr(booster, "train_set", None)):
        setattr(booster, _ATTRIBUTE, positions)
