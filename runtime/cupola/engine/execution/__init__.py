"""Schedules a plan's jobs, runs each, and commits its outputs."""
