"""Stores versioned datasets and models as immutable files, with a database that names them."""
