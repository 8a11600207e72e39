"""Evaluates data checks. DuckDB reads the Parquet files, so no JVM is needed."""
