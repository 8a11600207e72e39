"""Provides Foundry's wrapper for running a pandas model on Spark."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from palantir_models._adapter import ModelAdapter

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class DistributedInferenceWrapper:
    """Runs an adapter with a pandas API on a Spark DataFrame, a chunk of rows at a time.

    Rows are split arbitrarily, so it is wrong for a model that needs related rows together.

    Args:
        model: An adapter with one `Pandas` input and one `Pandas` output.
        ctx: Has no effect outside Foundry.
        num_partitions: The number of partitions to shuffle the rows into; "auto" does not shuffle.
        max_rows_per_chunk: The most rows that the adapter receives in one call.

    Example:
        scored = DistributedInferenceWrapper(model, ctx).predict(flights.dataframe())
    """

    def __init__(
        self,
        model: ModelAdapter,
        ctx: Any = None,
        num_partitions: int | Literal["auto"] = "auto",
        max_rows_per_chunk: int = 1_000_000,
    ) -> None:
        self._model = model
        self._partitions = num_partitions
        self._max_rows = max_rows_per_chunk

    def predict(self, spark_df: DataFrame, **parameters: Any) -> DataFrame:
        """Return the adapter's output for each chunk of rows, as one Spark DataFrame.

        Args:
            spark_df: The rows to score.
            **parameters: Values for the adapter's `Parameter` inputs.

        Raises:
            CupolaError: The adapter's API is not one pandas table in and one out.
        """
        import pyarrow as pa

        from cupola.spark.tables import SparkTable, table_of_frame
        from cupola.spark.tasks import BatchFunction
        from palantir_models._batch_inference import PandasInference, to_columns

        inference = PandasInference(self._model, parameters, keeps_index=True)
        table = table_of_frame(spark_df)
        returns, _ = inference.probe(table)
        schema = returns.to_arrow()

        def apply(batch: pa.RecordBatch, counts: object) -> pa.RecordBatch:
            result = inference.run(batch)
            inference.refuse_other_columns(result, schema.names)
            return pa.record_batch(to_columns(result, schema), schema=schema)

        function = BatchFunction(table.schema, returns, apply, self._max_rows)
        if self._partitions != "auto":
            table = SparkTable(spark_df.repartition(self._partitions))
        return table.apply(function, spark_df.sparkSession)
