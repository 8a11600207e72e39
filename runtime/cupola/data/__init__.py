"""Schemas, Parquet files and dataset views: tables as plain data, with no catalog."""
