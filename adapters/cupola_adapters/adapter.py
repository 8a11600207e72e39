"""Defines the adapter that publishes and scores an XGBoost or LightGBM model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cupola.core.errors import CupolaError, listed
from cupola.core.job_context import current_job, is_audited
from cupola.core.record import RunRecord
from cupola_adapters.build_spec import Categories, build_spec
from cupola_adapters.drift_monitor import Monitor, OnDrift, count_missing
from cupola_adapters.encoder import Encoded
from cupola_adapters.learners import LEARNERS
from cupola_adapters.native import recover
from cupola_adapters.profile import FeatureProfile, profile_of
from cupola_adapters.scorer import Scorer
from cupola_adapters.spec import ModelSpec, TrainingInput, check_threshold
from cupola_adapters.verification import check_stored, verified_scorer
from palantir_models import ModelAdapter, ModelStateReader, ModelStateWriter, Pandas
from palantir_models._api import Api

if TYPE_CHECKING:
    import pandas as pd

    from cupola_adapters.udf import ScoringUdf

_SPEC_FILE = "spec.json"
_PROFILE_FILE = "profile.json"
_TRAINING_FILE = "training.json"


class BoosterModelAdapter(ModelAdapter):
    """Wraps an XGBoost or LightGBM model with everything needed to score it correctly.

    Args:
        booster: An XGBoost or LightGBM booster, its fitted scikit-learn wrapper, or a fitted
            SparkXGB model. It is copied. After early stopping, only the best rounds are used.
        features: The column names in training order, where the booster has none.
        categories: For a feature trained as codes, its original values in code order.
        classes: A classifier's labels in code order; otherwise 0, 1, ...
        missing: A number that stood for "missing" in training.
        offset: The column that was the base margin or initial score in training.
        times: The features that are dates or timestamps, and were trained as days since 1970.
        vector: The vector column that it was trained on, which is read wherever it is present.
        assembled: Whether that vector held the plain values of the columns in `features`, so
            that they can take its place. For a SparkXGB model, its training frame tells.
        threshold: For two classes, the probability above which the second is predicted.
        reference: A sample of the training rows, against which drift is judged.

    Attributes:
        training: What `train` or `tune` recorded: settings, curves and notes.
        profile: What each feature looked like in training, if that is known.

    Raises:
        CupolaError: The arguments do not fit the booster, or the adapter cannot reproduce the
            model's own predictions.

    Example:
        >>> import xgboost
        >>> fitted = xgboost.XGBRegressor().fit(customers[["age"]], customers["hours"])
        >>> scores = BoosterModelAdapter(fitted).predict(customers)
    """

    def __init__(
        self,
        booster: Any,
        features: Sequence[str] | None = None,
        categories: Categories | None = None,
        classes: Iterable[Any] | None = None,
        *,
        missing: float | None = None,
        offset: str | None = None,
        times: Sequence[str] = (),
        vector: str | TrainingInput | None = None,
        assembled: bool | None = None,
        threshold: float | None = None,
        reference: pd.DataFrame | None = None,
    ) -> None:
        if type(booster).__module__ in ("pyspark.ml.pipeline", "pyspark.ml.tuning"):
            raise CupolaError(
                f"BoosterModelAdapter cannot run the stages of a {type(booster).__name__}. Give it "
                "the SparkXGB model alone, such as stages[-1] or bestModel, and score the frame "
                "that the stages before it return."
            )
        found = recover(booster, as_classifier=classes is not None or threshold is not None)
        spec = build_spec(
            booster,
            found,
            features=features,
            categories=categories,
            classes=classes,
            missing=missing,
            offset=offset,
            times=times,
            vector=vector,
            assembled=assembled,
            threshold=threshold,
        )
        self.training = RunRecord()
        self.scorer = verified_scorer(found, spec)
        self.profile: dict[str, FeatureProfile] = {}
        if reference is not None and len(reference):
            columns = self._encode(reference).columns
            self.profile = profile_of(
                spec.features, spec.categories, columns, np.ones(len(reference))
            )

    def __repr__(self) -> str:
        spec = self.scorer.spec
        return (
            f"<{type(self).__name__} {spec.learner} {spec.objective.name}, "
            f"{spec.rounds} rounds, {len(spec.features)} features>"
        )

    @classmethod
    def api(cls) -> Api:
        """Declare one pandas input, `df_in`, and one pandas output, `df_out`.

        Example:
            >>> inputs, outputs = model.api()
        """
        return {"df_in": Pandas()}, {"df_out": Pandas()}

    @property
    def booster(self) -> Any:
        """Return the XGBoost or LightGBM `Booster`. Do not change it in place.

        Example:
            >>> native = model.booster
        """
        return self.scorer.native.booster

    @property
    def features(self) -> list[str]:
        """Return the feature names in training order.

        Example:
            >>> feature_columns = customers[model.features]
        """
        return list(self.scorer.spec.features)

    @property
    def categories(self) -> dict[str, list[Any]]:
        """Return each categorical feature's values in code order.

        Example:
            >>> regions = model.categories["region"]
        """
        return {name: list(values) for name, values in self.scorer.spec.categories.items()}

    @property
    def classes(self) -> list[Any]:
        """Return a classifier's labels in code order. Other models have none.

        Example:
            >>> names = [f"probability_{label}" for label in model.classes]
        """
        return list(self.scorer.spec.classes)

    @property
    def positive(self) -> Any:
        """Return the second of two classes, to which `threshold` refers; otherwise None.

        Example:
            >>> events = customers["churned"] == model.positive
        """
        classes = self.scorer.spec.classes
        return classes[1] if len(classes) == 2 else None

    @property
    def threshold(self) -> float:
        """Return the probability above which the positive class is predicted.

        Example:
            >>> model.threshold
            0.5
        """
        return self.scorer.spec.threshold

    @property
    def has_own_predict(self) -> bool:
        """Tell whether a subclass overrides `predict`, so that it may differ from the booster.

        Example:
            >>> model.has_own_predict
            False
        """
        return type(self).predict is not BoosterModelAdapter.predict

    def with_threshold(self, threshold: float) -> Self:
        """Return a copy that predicts the positive class above this probability.

        Raises:
            CupolaError: The threshold is not between 0 and 1, or there are not two classes.

        Example:
            >>> cautious = model.with_threshold(0.8)
        """
        check_threshold(threshold, len(self.classes))
        changed = copy(self)
        changed.scorer = Scorer(
            replace(self.scorer.spec, threshold=float(threshold)), self.scorer.model_file
        )
        return changed

    def monitor(self, on_drift: OnDrift, spark: Any = None) -> Monitor:
        """Return a drift monitor for this model. With `spark`, it counts across tasks.

        Example:
            >>> monitor = model.monitor("fail")
            >>> monitor.findings()
            []
        """
        return Monitor(self.features, self.profile, on_drift, spark)

    def predict(self, df_in: pd.DataFrame, on_drift: OnDrift = "report") -> pd.DataFrame:
        """Return `prediction` and, for a classifier, `probability_<label>`, on the input's index.

        A value in no known category counts as missing; `attrs["unseen_categories"]` has the counts.

        Args:
            df_in: The rows, with the features as named columns in any order.
            on_drift: What to do if features are missing far more often than in training: "report",
                "fail" or "ignore". Outside a build, only "fail" checks.

        Raises:
            CupolaError: A feature is absent or has an unusable type, or drift fails the call.

        Example:
            >>> predicted = model.predict(customers)["prediction"]
        """
        encoded = self._encode(df_in)
        if job := current_job():
            monitor = job.audit((self.scorer, on_drift), lambda: self.monitor(on_drift))
            if is_audited():
                monitor.observe(encoded)
        elif on_drift == "fail":  # A lone call may be of any subset, so it is not judged unasked.
            self.monitor(on_drift).judge(count_missing(self.features, encoded))
        route = self.scorer.router.kernel_for_call(encoded.rows)
        scored: pd.DataFrame = self.scorer.predict_pandas(encoded, route, df_in.index)
        if self.scorer.spec.categories:
            scored.attrs["unseen_categories"] = encoded.unseen
        return scored

    def udf(self, on_drift: OnDrift = "report") -> ScoringUdf:
        """Return a vectorised PySpark UDF, whose result is a struct of `predict`'s columns.

        Args:
            on_drift: "report", "fail" or "ignore", as for `predict`. Through Spark Connect, drift
                is checked only if the UDF is given the frame itself.

        Raises:
            CupolaError: A subclass overrides `predict`, which the UDF would skip.

        Example:
            >>> frame = spark.createDataFrame(customers)
            >>> scored = frame.withColumn("scores", model.udf()(frame))
        """
        from pyspark.sql import SparkSession

        from cupola.spark.session import active_session
        from cupola_adapters.udf import ScoringUdf

        if self.has_own_predict:
            raise CupolaError(f"udf would skip {type(self).__name__}.predict. Use cupola.score.")
        spark = active_session() or SparkSession.active()
        return ScoringUdf(self.scorer, self.monitor(on_drift, spark), spark)

    def importance(self) -> pd.Series:
        """Return each feature's share of the total gain, largest first.

        Example:
            >>> top_three = model.importance().head(3)
        """
        import pandas as pd

        gains = self.scorer.native.gains()
        shares = pd.Series(gains / (gains.sum() or 1), index=self.features, name="importance")
        return shares.sort_values(ascending=False, kind="stable")

    def explain(self, df: pd.DataFrame) -> pd.DataFrame:
        """Return SHAP values by feature, then `bias`. Each row sums to its margin.

        With several classes or targets, the columns are pairs of class and feature.

        Example:
            >>> effect_of_age = model.explain(customers)["age"]
        """
        import pandas as pd

        spec, encoded = self.scorer.spec, self._encode(df)
        columns = pd.Index([*spec.features, "bias"])
        if (margins := spec.objective.margins) > 1:
            columns = pd.MultiIndex.from_product([spec.classes or range(margins), columns])
        if df.empty:
            return pd.DataFrame(index=df.index, columns=columns, dtype=float)
        kernel = self.scorer.router.shap_kernel_for_call(len(df))
        values = self.scorer.contributions(encoded, kernel, range(margins))
        return pd.DataFrame(values.reshape(-1, len(df)).T, df.index, columns, copy=False)

    def save(self, state_writer: ModelStateWriter) -> None:
        """Write the booster, its spec, the training record and the feature profiles.

        Example:
            >>> model.save_to("saved")  # It calls save.
        """
        spec = self.scorer.spec
        with state_writer.open(LEARNERS[spec.learner].model.file_name) as file:
            file.write(self.scorer.model_file)
        with state_writer.open(_SPEC_FILE) as file:
            file.write(spec.to_json().encode())
        with state_writer.open(_TRAINING_FILE, "w") as file:
            json.dump(asdict(self.training), file)
        with state_writer.open(_PROFILE_FILE, "w") as file:
            json.dump({name: asdict(each) for name, each in self.profile.items()}, file)

    @classmethod
    def load(cls, state_reader: ModelStateReader) -> Self:
        """Make an adapter from what `save` wrote, without calling `__init__`.

        Example:
            >>> model.save_to("saved")
            >>> loaded = BoosterModelAdapter.load_from("saved")  # It calls load.
        """
        with state_reader.open(_SPEC_FILE) as file:
            spec = ModelSpec.from_json(file.read())
        adapter = cls.__new__(cls)
        with state_reader.open(LEARNERS[spec.learner].model.file_name) as file:
            adapter.scorer = Scorer(spec, file.read())
        with state_reader.open(_TRAINING_FILE) as file:
            adapter.training = RunRecord.from_dict(json.load(file))
        with state_reader.open(_PROFILE_FILE) as file:
            adapter.profile = {name: FeatureProfile(**v) for name, v in json.load(file).items()}
        return adapter

    def check_reloaded(self, reloaded: Self) -> None:
        """Raise if the reloaded copy lacks an attribute or scores differently.

        Example:
            >>> model.save_to("saved")
            >>> model.check_reloaded(BoosterModelAdapter.load_from("saved"))
        """
        if lost := vars(self).keys() - {*vars(reloaded), "stored_version"}:
            raise CupolaError(f"Saving would lose {listed(lost)}. Extend save() and load() for it.")
        check_stored(self.scorer, reloaded.scorer)

    def run_record(self) -> RunRecord:
        """Return the training record, with the learner, objective, rounds and features.

        Example:
            >>> learner = model.run_record().params["learner"]
        """
        spec = self.scorer.spec
        params = {
            "learner": spec.learner,
            "objective": spec.objective.name,
            "rounds": str(spec.rounds),
            "features": ", ".join(spec.features),
        }
        return RunRecord(params=params).updated_by(self.training)

    def _encode(self, frame: pd.DataFrame) -> Encoded:
        import pandas as pd

        if not isinstance(frame, pd.DataFrame):
            raise CupolaError(
                f"Expected a pandas DataFrame with named columns; got {type(frame).__module__}."
                f"{type(frame).__name__}. For a Spark DataFrame, use adapter.udf()."
            )
        return self.scorer.encoder.encode_pandas(frame)
