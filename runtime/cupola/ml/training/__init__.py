"""Trains boosters on tables, on the driver or across Spark's workers."""
