"""Lists the boosting libraries that Cupola supports, and what each can do.

To add one, write its `NativeModel` and its `Learner`, and give it an entry here. An entry only
names those classes: an exported model has no training code, and scoring should not import any.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import numpy as np

if TYPE_CHECKING:
    from cupola_adapters.native.base import NativeModel


@dataclass(frozen=True)
class LearnerInfo:
    """Describes one boosting library."""

    name: str
    """The value of `learner=`, which is also the name of the library's package."""
    title: str
    model_class: str
    """Its `NativeModel` in `cupola_adapters.native`, which scores and explains."""
    learner_class: str
    """Its `Learner` in `cupola.ml.learners`, which trains."""
    dtype: type[np.floating[Any]]
    """The precision in which it compares a value with a threshold."""
    supports_gpu: bool
    supports_external_memory: bool
    continues_with_offset: bool
    """Whether it applies an offset when it adds rounds to a model."""
    keeps_spaces_in_names: bool
    """Whether it stores the feature "my column" under that name, and not as "my_column"."""

    @cached_property
    def model(self) -> type[NativeModel]:
        """Import and return the class that opens this library's model files."""
        return cast("type[NativeModel]", import_class(f"{__package__}.native", self.model_class))


def import_class(package: str, name: str) -> Any:
    """Import "module:Class" from a package, whose name has a prefix inside an exported model."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(f"{package}.{module}"), attribute)


LEARNERS = {
    info.name: info
    for info in (
        LearnerInfo(
            name="xgboost",
            title="XGBoost",
            model_class="xgboost_model:XGBoostModel",
            learner_class="xgboost_learner:XGBoost",
            dtype=np.float32,
            supports_gpu=True,
            supports_external_memory=True,
            continues_with_offset=True,
            keeps_spaces_in_names=True,
        ),
        LearnerInfo(
            name="lightgbm",
            title="LightGBM",
            model_class="lightgbm_model:LightGBMModel",
            learner_class="lightgbm_learner:LightGBM",
            dtype=np.float64,
            supports_gpu=False,
            supports_external_memory=False,
            continues_with_offset=False,
            keeps_spaces_in_names=False,
        ),
    )
}
DEFAULT_LEARNER = "xgboost"
