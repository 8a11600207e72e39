"""Implements `Project`, the operations that the command line and Python callers share."""
