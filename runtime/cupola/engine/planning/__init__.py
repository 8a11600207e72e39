"""Chooses a build's jobs, and tells which are stale or can run incrementally."""
