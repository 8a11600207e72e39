"""Runs one SQL query on stored datasets, in DuckDB."""
