"""A late-arrival classifier, trained across Spark workers."""

from pyspark.ml.feature import VectorAssembler
from pyspark.sql import DataFrame

from cupola import BoosterModelAdapter
from flights.features import FEATURES, LABEL
from palantir_models.transforms import ModelOutput, WritableModel
from transforms.api import Input, TransformInput, configure, transform

DISTRIBUTED = ["KUBERNETES_OPEN_PORTS_ALL", "DYNAMIC_ALLOCATION_DISABLED"]


def fit(rows: DataFrame, workers: int, device: str) -> BoosterModelAdapter:
    from xgboost.spark import SparkXGBClassifier  # Slow to import, and only this job needs it.

    # "keep" turns a null into NaN, which XGBoost reads as missing.
    assembler = VectorAssembler(inputCols=FEATURES, outputCol="features", handleInvalid="keep")
    classifier = SparkXGBClassifier(
        label_col=LABEL,
        num_workers=workers,
        device=device,
        n_estimators=100,
        max_depth=5,
        learning_rate=0.08,
        min_child_weight=50,
    )
    fitted = classifier.fit(assembler.transform(rows))
    sample = rows.sample(
        fraction=0.05, seed=0
    ).toPandas()  # What scoring's inputs are held against.
    return BoosterModelAdapter(fitted.get_booster(), features=FEATURES, reference=sample)


@configure(profile=[*DISTRIBUTED, "NUM_EXECUTORS_2"])
@transform(rows=Input("/flights/train"), model=ModelOutput("/flights/model"))
def train_model(rows: TransformInput, model: WritableModel) -> None:
    model.publish(fit(rows.dataframe(), workers=2, device="cpu"))


@configure(profile=[*DISTRIBUTED, "EXECUTOR_GPU_ENABLED", "NUM_EXECUTORS_1"], on_request=True)
@transform(rows=Input("/flights/train"), model=ModelOutput("/flights/model_gpu"))
def train_model_on_gpu(rows: TransformInput, model: WritableModel) -> None:
    model.publish(fit(rows.dataframe(), workers=1, device="gpu"))
