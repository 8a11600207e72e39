"""Versioned datasets and models: immutable files, and a database that names them."""
