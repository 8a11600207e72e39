"""The held-out months, scored."""

from pyspark.sql import DataFrame

from cupola import BoosterModelAdapter
from palantir_models.transforms import ModelInput
from transforms.api import Input, Output, transform_df


@transform_df(
    Output("/flights/scored"), rows=Input("/flights/test"), model=ModelInput("/flights/model")
)
def score_flights(rows: DataFrame, model: BoosterModelAdapter) -> DataFrame:
    scored = rows.withColumn("scores", model.udf()(*model.features))
    return scored.select(*rows.columns, "scores.*")
