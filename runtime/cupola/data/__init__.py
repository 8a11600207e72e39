"""Handles tables as plain data, with no catalog: schemas, Parquet files and dataset views."""
