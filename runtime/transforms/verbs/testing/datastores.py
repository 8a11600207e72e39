"""Holds the inputs of a `TransformRunner`."""

from pyspark.sql import DataFrame


class InMemoryDatastore:
    """Holds Spark DataFrames by dataset path, as the inputs of a test.

    Example:
        store = InMemoryDatastore()
        store.store_dataframe("/flights/raw", flights)
    """

    def __init__(self) -> None:
        self.frames: dict[str, DataFrame] = {}

    def store_dataframe(self, alias: str, df: DataFrame) -> None:
        """Store a frame as the dataset at this path."""
        self.frames[alias] = df

    def load_dataframe(self, alias: str) -> DataFrame:
        """Return the frame that was stored at this path."""
        return self.frames[alias]
