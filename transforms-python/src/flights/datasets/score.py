"""The held-out months, scored. Appended flights are scored alone; a new model scores all again."""

from pyspark.sql import DataFrame

from cupola import BoosterModelAdapter
from palantir_models.transforms import ModelInput
from transforms.api import Input, Output, incremental, transform_df


@incremental()
@transform_df(
    Output("/flights/scored"), rows=Input("/flights/test"), model=ModelInput("/flights/model")
)
def score_flights(rows: DataFrame, model: BoosterModelAdapter) -> DataFrame:
    scored = rows.withColumn("scores", model.udf()(*model.features))
    return scored.select(*rows.columns, "scores.*")
