"""Trains across Spark's workers."""
