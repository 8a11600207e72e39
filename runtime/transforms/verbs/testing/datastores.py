"""Where a `TransformRunner` finds its inputs."""

from pyspark.sql import DataFrame


class InMemoryDatastore:
    def __init__(self) -> None:
        self.frames: dict[str, DataFrame] = {}

    def store_dataframe(self, alias: str, df: DataFrame) -> None:
        self.frames[alias] = df

    def load_dataframe(self, alias: str) -> DataFrame:
        return self.frames[alias]
