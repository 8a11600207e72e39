"""Holds a reader for each file format that can be imported."""
