"""Runs Python functions as Spark tasks, and moves Arrow batches to and from them."""
