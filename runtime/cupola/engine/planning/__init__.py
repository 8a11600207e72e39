"""Choosing a build's jobs, and telling which are stale or can run incrementally."""
