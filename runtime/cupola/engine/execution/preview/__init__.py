"""Runs one transform on samples of its inputs, and keeps nothing."""
