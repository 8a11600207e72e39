"""Scheduling a plan's jobs, running each, and committing its outputs."""
