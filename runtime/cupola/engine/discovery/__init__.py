"""Finds a repository's source files and the transforms in them."""
