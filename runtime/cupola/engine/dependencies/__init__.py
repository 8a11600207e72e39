"""Tracks what a job depends on besides its inputs: code, values, files and the environment."""
