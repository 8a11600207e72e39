"""The one evaluator of checks. DuckDB reads the Parquet files, so it needs no JVM."""
