"""Reads SQL transforms, and runs their queries on Spark."""
