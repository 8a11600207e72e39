"""Keeps processes alive between commands, so that libraries and Spark's JVM are already loaded.

The `cupola` command imports `choice`, `folders` and `client` before anything else, so at their top
these import only quick modules of Python's own.
"""
