"""Makes plain SparkXGB fits fail early, and keep what their boosters would forget."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.ml import Estimator
from pyspark.sql import SparkSession

from cupola.core.errors import CupolaError
from cupola.ml.resources import check_fit, slots_reserved
from cupola.spark.session import is_connect


@contextmanager
def guarded_fits(spark: SparkSession) -> Iterator[None]:
    """Check the session's resources before each SparkXGB fit in the block.

    It wraps Spark ML's `fit`, so that XGBoost need not be imported for jobs that do not use it.
    """
    plain_fit = Estimator.fit
    if plain_fit.__module__ == __name__:
        yield
        return

    def fit(estimator: Any, dataset: Any, params: Any = None) -> Any:
        is_xgboost = any(k.__module__.startswith("xgboost.spark") for k in type(estimator).__mro__)
        if not is_xgboost or isinstance(params, list | tuple):  # A list comes back one at a time.
            return plain_fit(estimator, dataset, params)

        # Once this is imported, a fit notes its vector and its settings on the booster.
        import cupola_adapters  # noqa: F401

        _check_runs_through_connect(spark)
        settings = {param.name: v for param, v in estimator.extractParamMap(params).items()}
        on_gpu = str(settings["device"]).startswith(("gpu", "cuda"))
        check_fit(spark, settings["num_workers"], on_gpu)
        with slots_reserved(spark, settings["num_workers"]):
            return plain_fit(estimator, dataset, params)

    Estimator.fit = fit  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        Estimator.fit = plain_fit  # type: ignore[method-assign]


def _check_runs_through_connect(spark: SparkSession) -> None:
    import xgboost

    from cupola_adapters.native.versions import parse_version

    if is_connect(spark) and parse_version(xgboost.__version__) < (3, 3):
        raise CupolaError(
            "SparkXGB estimators run through Spark Connect only from XGBoost 3.3, and this is "
            f"XGBoost {xgboost.__version__}. Upgrade it, or use cupola.train."
        )
