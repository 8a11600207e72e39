"""Imports and exports users' files. Start at `read` and `write`; the rest serves them."""
