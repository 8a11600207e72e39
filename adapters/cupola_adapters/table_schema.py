"""Gives `TableSchema` under its former name."""

from cupola.spark.table_schema import TableSchema as TableSchema
